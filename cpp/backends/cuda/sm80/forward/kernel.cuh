// Attention on mma.sync. The warps of a block share out its rows or, when there are only 16 of
// those, its keys, and the channels of wide values. Tiles of k and v arrive in turn through a ring
// in shared memory.
#pragma once

#include "device/online_softmax.cuh"
#include "device/scores.cuh"
#include "schedule/jobs.cuh"
#include "sm80/forward/eight_bit.cuh"
#include "sm80/forward/epilogue.cuh"
#include "sm80/forward/loader.cuh"
#include "split_kv/mask.cuh"
#include "split_kv/stretches.cuh"
#include "split_kv/trim.cuh"

namespace fmha::cuda::sm80::forward {

// recipe.py chooses the numbers.
struct Shape {
  int d, dv;
  int rows, keys;  // in a tile
  int warps;
  int parts;     // warps that take the same keys, and each a part of v's channels
  int stages;    // buffers for each of k and v
  bool options;  // if not: a positive scale, and no pages, masks, bias, ALiBi or softcap
  bool dropout;
  bool eight_bit;  // k and v are; q is any of 16 bits or fewer, and T is Float16
  bool scheduled;  // see schedule/queue.hpp
  bool sparse;     // see sparse/chart.hpp
};

template <class T, Shape kShape>
class Kernel {
  static constexpr int kDim = kShape.d, kDimV = kShape.dv, kRows = kShape.rows, kKeys = kShape.keys;
  static constexpr int kWarps = kShape.warps, kStages = kShape.stages;
  static constexpr bool kOptions = kShape.options, kEightBit = kShape.eight_bit;
  static constexpr int kBytes = kEightBit ? 1 : 2;  // in an element of k or v
  static constexpr Pages kPages = kOptions ? Pages::kMaybe : Pages::kNever;
  static constexpr bool kSharesKeys = kRows == 16;
  static constexpr int kWarpRows = kSharesKeys ? 16 : kRows / kWarps;
  static constexpr int kParts = kShape.parts, kWarpDimV = kDimV / kParts;
  static constexpr int kWarpKeys = kSharesKeys ? kKeys * kParts / kWarps : kKeys;
  static constexpr int M = kWarpRows / 16;
  // Many such blocks share a multiprocessor, so each has fewer registers.
  static constexpr bool kIsLean = kSharesKeys || (kRows == 64 && kStages == 1 && !kOptions);
  static constexpr bool kKeepsQueries = !kEightBit && M * kDim <= (kIsLean ? 64 : 128);
  // A warp that is alone on its scheduler waits out every read of shared memory, and has registers
  // to spare.
  static constexpr bool kKeepsWork = kSharesKeys && kStages > 1;
  static constexpr int kChainKeys = kKeys / kWarpKeys * kChainTerms<T>;
  static_assert((M == 1 || !kOptions) && (kOptions || !kEightBit));

  using QueryTile = Tile<kRows, kDim>;
  using KeyTile = Tile<kKeys, kDim * kBytes / 2>;
  using ValueTile = Tile<kKeys, kDimV * kBytes / 2>;
  using Results = WarpResults<kWarps, kWarpDimV / 2>;
  using Out = std::conditional_t<kOptions, void, T>;
  using Channels = std::conditional_t<kEightBit, split_kv::InFours, split_kv::InPairs>;
  // Weights over 8-bit values find their own range, and need only stay finite.
  using Softmax =
      OnlineSoftmax<std::conditional_t<kEightBit, BFloat16, T>,
                    kOptions ? ScoreForm::kLogits : ScoreForm::kProducts, kShape.dropout>;
  using Scores = float[M][kWarpKeys / 2];
  static constexpr int kStageBytes = KeyTile::kBytes + ValueTile::kBytes;

  static constexpr int kTileBytes = QueryTile::kBytes + kStages * kStageBytes;

  struct Scales {
    float of_keys[kStages][2][kKeys], of_rows[kRows];
  };

 public:
  static constexpr int kSharedBytes = [] {
    const size_t working = kTileBytes + kEightBit * sizeof(Scales);
    return kSharesKeys && sizeof(Results) > working ? sizeof(Results) : working;
  }();

  static FMHA_DEVICE void run(const Params& params) {
    __shared__ Work work;
    if constexpr (kShape.scheduled) {
      schedule::for_each_job(params, work, [&] { do_job(params, work); });
    } else {
      const auto warm_cache = [&] {
        if constexpr (kSharesKeys) prefetch_keys<kBytes, kDim, kDimV>(params, work);
      };
      if (split_kv::claim_work(params, work, warm_cache)) do_job(params, work);
    }
  }

 private:
  static FMHA_DEVICE unsigned char* memory() {
    extern __shared__ __align__(128) unsigned char bytes[];
    return bytes;
  }

  static FMHA_DEVICE void do_job(const Params& params, Work& work) {
    if constexpr (kShape.sparse) {
      split_kv::begin_stretches<kChainKeys>(params, work);
    } else if constexpr (kOptions) {
      split_kv::trim_to_mask(params, work);
    }
    Kernel block(params, work);
    block.attend(work);
    if (!kShape.scheduled && params.partition.fills_card) admit_next_kernel();
    block.store();
  }

  FMHA_DEVICE Kernel(const Params& params, const Work& work)
      : params_(params), p_(params.problem), work_(work), memory_(shared_address(memory())) {}

  static FMHA_DEVICE Scales& scales() { return *reinterpret_cast<Scales*>(memory() + kTileBytes); }

  static FMHA_DEVICE int warp_row() { return kSharesKeys ? 0 : threadIdx.x / 32 * kWarpRows; }
  static FMHA_DEVICE int warp_key() {
    return kSharesKeys ? threadIdx.x / 32 / kParts * kWarpKeys : 0;
  }
  static FMHA_DEVICE int warp_channel() { return threadIdx.x / 32 % kParts * kWarpDimV; }

  FMHA_DEVICE Row own_row(int m, int half) const {
    return work_.row(params_.partition, warp_row() + 16 * m + 8 * half + first_row());
  }

  FMHA_DEVICE QueryTile query_tile() const { return {memory_ + kStages * kStageBytes}; }
  FMHA_DEVICE KeyTile key_tile(int stage) const { return {memory_ + stage * kStageBytes}; }
  FMHA_DEVICE ValueTile value_tile(int stage) const {
    return {memory_ + stage * kStageBytes + KeyTile::kBytes};
  }

  template <Side kSide>
  FMHA_DEVICE void fetch(int key, int stage, auto tile) const {
    load_keys<kBytes, kWarps, kPages, kSide>(params_, work_, key, tile,
                                             shared_address(scales().of_keys[stage][kSide]));
  }
  FMHA_DEVICE void fetch_keys(int key, int stage) const {
    fetch<split_kv::kKeySide>(key, stage, key_tile(stage));
  }
  FMHA_DEVICE void fetch_values(int key, int stage) const {
    fetch<split_kv::kValueSide>(key, stage, value_tile(stage));
  }

  FMHA_DEVICE void apply_scales(Scores& scores, Side side, int stage) const {
    if (!present(scales_of(p_, side))) return;
    scale_columns(scores[0], scales().of_keys[stage][side] + warp_key());
  }

  // The oldest tile has arrived, and the one before it is free. A warp that has keys of its own
  // also loads them itself, and need not wait for the others.
  static FMHA_DEVICE void await_tile() {
    await_copies<2 * kStages - 2>();
    if constexpr (kSharesKeys && kParts == 1) {
      __syncwarp();
    } else {
      __syncthreads();
    }
  }

  FMHA_DEVICE void fetch_first_tiles() const {
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage) {
      fetch_keys(work_.keys.begin + stage * kKeys, stage);
      if (stage < kStages - 1) fetch_values(work_.keys.begin + stage * kKeys, stage);
    }
  }

  FMHA_DEVICE void prepare() {
    if constexpr (!kEightBit) load_queries<T, kWarps>(params_, work_, query_tile());
    commit_copies();
    fetch_first_tiles();
    if constexpr (kEightBit)
      load_as_float16<kWarps>(params_, work_, query_tile(), scales().of_rows);
    if constexpr (kOptions) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Row row = own_row(0, half);
        options_[half] =
            row_options<float>(p_, work_.sequence, row.head, row.index, work_.position(row));
      }
    }
    await_copies<2 * kStages - 1>();
    __syncthreads();
    if constexpr (kKeepsQueries) {
#pragma unroll
      for (int step = 0; step < kDim / 16; ++step) {
        query_tile().load_left(queries_[step], warp_row(), step);
      }
    }
  }

  FMHA_DEVICE void attend(Work& shared_work) {
    prepare();
    EarlierChains<kWarpDimV / 2> earlier[M];
    int stage = 0;
    const auto attend_keys = [&](Keys keys) {
#pragma unroll 1
      for (int key = keys.begin; key < keys.end; key += kKeys, stage = (stage + 1) % kStages) {
        attend_tile(key, stage);
      }
    };
    const auto restart = [&] {
      if constexpr (kKeepsWork) work_.follow_stretch(shared_work);
      fetch_first_tiles();
      stage = 0;
    };
    const Keys& share = kShape.sparse ? work_.share : work_.keys;
    in_chains<kChainKeys>(
        share.begin, share.end,
        [&](int first, int last) {
          split_kv::for_stretches<kChainKeys, kShape.sparse>(params_, shared_work, {first, last},
                                                             attend_keys, restart);
          if constexpr (kEightBit) units_.settle(out_[0]);
        },
        [&] {
#pragma unroll
          for (int m = 0; m < M; ++m) softmax_[m].set_aside(out_[m], earlier[m]);
        },
        [&] {
#pragma unroll
          for (int m = 0; m < M; ++m) softmax_[m].take_back(out_[m], earlier[m]);
        });
  }

  FMHA_DEVICE void attend_tile(int key, int stage) {
    const int own_key = key + warp_key();
    await_tile();
    fetch_values(key + (kStages - 1) * kKeys, (stage + kStages - 1) % kStages);
    const bool wanted = !kOptions || sees_any(own_key);
    Scores scores = {};
    if (wanted) multiply_keys(scores, stage);
    await_tile();
    fetch_keys(key + kStages * kKeys, stage);
    if (wanted) {
      weigh(scores, own_key);
      multiply_values(scores, stage);
    }
  }

  FMHA_DEVICE bool is_broken(int key) const {
    return kShape.sparse && work_.is_broken(key, kWarpKeys);
  }

  // False if the warp can skip these keys.
  FMHA_DEVICE bool sees_any(int key) {
    if (warp_row() >= work_.rows) return false;
    own_columns_[0] = own_columns_[1] = 0;
    if (is_broken(key)) {
      const int row = warp_row() + first_row();
      split_kv::find_shown(own_columns_, params_, work_, {row, row + 8}, sparse::OwnColumns{key},
                           kWarpKeys);
      if (!__any_sync(kAllLanes, (own_columns_[0] | own_columns_[1]) << (32 - kWarpKeys / 4)))
        return false;
    }
    if (!work_.is_masked) return true;
    int64_t offsets[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Row row = own_row(0, half);
      offsets[half] = offset_of(p_.mask, work_.sequence, row.head, row.index);
    }
    return split_kv::read_mask<kWarpKeys>(shown_, p_.mask, offsets, key, work_.keys.end);
  }

  FMHA_DEVICE void multiply_keys(Scores& scores, int stage)
    requires kEightBit
  {
    with_byte_type(p_.k.dtype, [&]<class Code>(Code) {
#pragma unroll
      for (int step = 0; step < kDim / 32; ++step) {
        uint32_t queries[2][1][4];
        query_tile().load_left(queries[0], warp_row(), 2 * step);
        query_tile().load_left(queries[1], warp_row(), 2 * step + 1);
        multiply_byte_keys<Code::dtype>(scores[0], queries, key_tile(stage), warp_key(), step);
      }
    });
    const float* of_rows = scales().of_rows + warp_row() + first_row();
    scale_rows(scores[0], {of_rows[0], of_rows[8]});
    apply_scales(scores, split_kv::kKeySide, stage);
  }

  FMHA_DEVICE void multiply_keys(Scores& scores, int stage) {
    const KeyTile keys = key_tile(stage);
    // The largest shape spills if the compiler can load a whole depth's operands ahead.
#pragma unroll(M == 2 && kDim >= 128 ? 4 : kDim / 16)
    for (int step = 0; step < kDim / 16; ++step) {
      auto& queries = queries_[kKeepsQueries ? step : 0];
      if constexpr (!kKeepsQueries) query_tile().load_left(queries, warp_row(), step);
      keys.template multiply_transposed<T>(scores, queries, warp_key(), step);
    }
  }

  FMHA_DEVICE void weigh(Scores& scores, int key) {
    if constexpr (kOptions) {
      apply_options<Fast, InFragment>(scores[0], p_, options_,
                                      {.first = key + first_column(), .end = work_.keys.end});
      if (work_.is_masked) hide_unset(scores[0], shown_);
      if (is_broken(key)) {
#pragma unroll
        for (int row = 0; row < 2; ++row) hide_columns(scores[0], row, own_columns_[row]);
      }
    }
    if (key < work_.seen_by_all.begin || key + kWarpKeys > work_.seen_by_all.end) {
#pragma unroll
      for (int m = 0; m < M; ++m) {
        const Keys visible[2] = {
            visible_keys(p_, own_row(m, 0).index + work_.diagonal, work_.keys.end),
            visible_keys(p_, own_row(m, 1).index + work_.diagonal, work_.keys.end)};
        hide_outside(scores[m], visible, key);
      }
    }
#pragma unroll
    for (int m = 0; m < M; ++m) {
      softmax_[m].follow(scores[m]);
      if constexpr (!kEightBit) softmax_[m].rescale(out_[m]);
    }
    // No branch parts the exponentials from the next product, so the two overlap.
#pragma unroll
    for (int m = 0; m < M; ++m) softmax_[m].exponentiate(scores[m]);
    if constexpr (kShape.dropout) {
#pragma unroll
      for (int m = 0; m < M; ++m) {
        const int row = work_.first_index + warp_row() + 16 * m + first_row();
        const Corner corner{work_.sequence, work_.group, row, key + first_column()};
        Kept<InFragment, kWarpKeys / 2>(p_, corner).drop(scores[m]);
      }
    }
  }

  FMHA_DEVICE void multiply_values(Scores& weights, int stage)
    requires kEightBit
  {
    apply_scales(weights, split_kv::kValueSide, stage);
    units_.fit(weights[0], softmax_[0].correction(), out_[0]);
    uint32_t packed[kWarpKeys / 4];
    pack_fragment<Float16>(weights[0], packed);
    with_byte_type(p_.v.dtype, [&]<class Code>(Code) {
#pragma unroll
      for (int step = 0; step < kWarpKeys / 16; ++step) {
        const uint32_t* left = packed + 4 * step;
        multiply_byte_values<Code::dtype>(out_[0], {left[0], left[1], left[2], left[3]},
                                          value_tile(stage), warp_key(), step, warp_channel());
      }
    });
  }

  FMHA_DEVICE void multiply_values(Scores& weights, int stage) {
    const ValueTile values = value_tile(stage);
#pragma unroll
    for (int step = 0; step < kWarpKeys / 16; ++step) {
      uint32_t left[M][4];
#pragma unroll
      for (int i = 0; i < 4 * M; ++i) {
        const float* pair = &weights[i / 4][8 * step + i % 4 * 2];
        left[i / 4][i % 4] = pack<T>(pair[0], pair[1]);
      }
      values.template multiply<T>(out_, left, warp_key(), step, warp_channel());
    }
  }

  FMHA_DEVICE void store() {
    if constexpr (kEightBit) pair_neighbours(out_[0]);
#pragma unroll
    for (int m = 0; m < M; ++m) {
      const Partial softmax[2] = {{softmax_[m].reference(0), softmax_[m].sum(0)},
                                  {softmax_[m].reference(1), softmax_[m].sum(1)}};
      if constexpr (kSharesKeys) {
        __syncthreads();
        join_and_store<Out, Channels, kParts>(params_, work_, *reinterpret_cast<Results*>(memory()),
                                              out_[m], softmax);
      } else {
        split_kv::store_rows<Out, Channels>(params_, work_, warp_row() + 16 * m, 0, out_[m],
                                            softmax);
      }
    }
  }

  const Params& params_;
  const Problem& p_;
  std::conditional_t<kKeepsWork, Work, const Work&> work_;
  const uint32_t memory_;

  uint32_t queries_[kKeepsQueries ? kDim / 16 : 1][M][4];
  RowOptions<float> options_[2];
  uint32_t shown_[2][(kWarpKeys + 31) / 32], own_columns_[2];
  Softmax softmax_[2] = {Softmax(p_.scale_f32), Softmax(p_.scale_f32)};
  WeightUnits units_;
  float out_[M][kWarpDimV / 2] = {};
  static_assert(M <= 2);
};

}  // namespace fmha::cuda::sm80::forward
