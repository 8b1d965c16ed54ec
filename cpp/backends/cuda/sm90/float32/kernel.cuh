// float32 attention on wgmma, at float32's accuracy. Tiles of k and v take turns in two buffers:
// while the tensor cores work on one, the block splits the next into its parts.
//
// Each warpgroup has 64 rows. But a wide head comes in two chunks of channels, and then two
// warpgroups have the same rows, and half of each chunk. A wider one still is spread over a
// cluster, with one chunk in each block.
#pragma once

#include "device/scores.cuh"
#include "sm90/float32/exchange.cuh"
#include "sm90/float32/parts.cuh"
#include "split_kv/mask.cuh"
#include "split_kv/stretches.cuh"
#include "split_kv/trim.cuh"

namespace fmha::cuda::sm90::float32 {

using split_kv::Params;
using split_kv::Row;
using split_kv::Work;

template <int kChunkChannels, int kChunks, int kGroups, bool kSpreads, bool kSparse>
class Kernel {
  static constexpr int kThreads = 128 * kGroups, kKeys = kGroupRows, kScores = kKeys / 2;
  static constexpr bool kSharesRows = kChunks > 1;
  static constexpr int kOwnChannels = kChunkChannels / kChunks;  // of a chunk
  static constexpr int kOutputs = kOwnChannels / 2;
  using Partial = PartialSoftmax<float>;
  using Tile = PartsOfTile<kChunkChannels>;
  using Exchange = float32::Exchange<kThreads / 32, kScores>;
  using Weights = uint32_t[kParts][kScores / 2];

  struct Shared {
    Tile q[kGroups];  // by warpgroup, or by chunk
    Tile buffers[2];
    float4 scores[kSharesRows ? kThreads / 32 : 1][kSharesRows ? kScores / 4 : 1][32];
    std::conditional_t<kSpreads, typename Exchange::Parts, float4> parts;
    Work work;
  };

  struct EarlierChains {
    Carry<float, kChunks * kOutputs> out;
    Carry<float, 2> sum, reference;
  };

 public:
  static constexpr int kSharedBytes = sizeof(Shared);

  static FMHA_DEVICE void run(const Params& params) {
    extern __shared__ __align__(1024) uint8_t memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const int sharers = kSpreads ? __clusterSizeInBlocks() : 1;
    if (!split_kv::claim_work(params, shared.work, [] {}, sharers)) return;
    if constexpr (kSparse) {
      split_kv::begin_stretches<kChainTerms<float>>(params, shared.work);
    } else {
      split_kv::trim_to_mask(params, shared.work);
    }
    Kernel block(params, shared);
    block.prepare();
    const bool has_rows = kGroups == kChunks || block.group_ * kGroupRows < shared.work.rows;
    if constexpr (kSpreads) sync_cluster();  // no block is sent parts before it has started
    has_rows ? block.attend() : block.only_load();
  }

 private:
  FMHA_DEVICE Kernel(const Params& params, Shared& shared)
      : params_(params),
        p_(params.problem),
        work_(shared.work),
        shared_(shared),
        group_(uniform(threadIdx.x / 128)),
        in_pieces_(has_whole_pieces(p_.k) && has_whole_pieces(p_.v)) {}

  static FMHA_DEVICE int tile_row(int half) {
    return threadIdx.x / 32 % (8 / kChunks) * 16 + 8 * half + first_row();
  }
  FMHA_DEVICE Row own_row(int half) const { return work_.row(params_.partition, tile_row(half)); }

  static FMHA_DEVICE int start_of(int chunk) {
    return (kSpreads ? cluster_rank() : chunk) * kChunkChannels;
  }
  FMHA_DEVICE int first_channel() const { return kSharesRows ? group_ * kOwnChannels : 0; }
  FMHA_DEVICE uint32_t own_panels(const Tile& tile, int part) const {
    return shared_address(tile[part]) + 2 * kGroupRows * first_channel();
  }

  // A tile of keys has a phase for each chunk of k, then of v. Later phases are the next tile's.
  FMHA_DEVICE void fetch(int key, int phase) {
    const auto side = split_kv::Side(phase / kChunks % 2);
    const int first_key = key + phase / (2 * kChunks) * kKeys;
    const fmha_tensor& t = tensor_of(p_, side);
    arriving_.fetch(t, in_pieces_, work_.keys.end - first_key, start_of(phase % kChunks),
                    [&](int r) {
                      return static_cast<const float*>(work_.origins[side]) +
                             work_.place_of(p_, first_key + r).offset_in(t);
                    });
  }

  // Without the branch, the compiler would do this before the phase's product starts.
  FMHA_DEVICE void put_after(int key, int phase) {
    if (key + (phase + 1) / (2 * kChunks) * kKeys < work_.keys.end)
      arriving_.put(shared_.buffers[(phase + 1) % 2]);
  }

  // The sums take the place of the keys that they came from.
  FMHA_DEVICE Exchange exchange() const {
    auto& sums = reinterpret_cast<typename Exchange::Sums&>(shared_.buffers[0]);
    return Exchange(shared_.parts, sums, work_.rows > kGroupRows ? 8 : 4);
  }

  // What has been put in shared memory is ready, and what the products have read is free.
  static FMHA_DEVICE void meet() {
    fence_shared_for_copies();
    __syncthreads();
  }

  FMHA_DEVICE void prepare() {
    fetch(work_.keys.begin, 0);
    Arriving<kChunkChannels, kThreads> queries[kGroups];
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      const int row = kSharesRows ? 0 : i * kGroupRows, channel = start_of(kSharesRows ? i : 0);
      queries[i].fetch(p_.q, has_whole_pieces(p_.q), work_.rows - row, channel, [&](int r) {
        return static_cast<const float*>(p_.q.data) +
               work_.row_offset(p_.q, work_.row(params_.partition, row + r));
      });
    }
    arriving_.put(shared_.buffers[0]);
    fetch(work_.keys.begin, 1);
#pragma unroll
    for (int i = 0; i < kGroups; ++i) queries[i].put(shared_.q[i]);
    meet();
  }

  template <class TakeTile, class SetAside, class TakeBack>
  FMHA_DEVICE void for_tiles(TakeTile take_tile, SetAside set_aside, TakeBack take_back) {
    const auto take_keys = [&](Keys keys) {
      const int end = uniform(keys.end);
#pragma unroll 1
      for (int key = uniform(keys.begin); key < end; key += kKeys) take_tile(key);
    };
    const auto restart = [&] {
      fetch(work_.keys.begin, 0);
      arriving_.put(shared_.buffers[0]);
      fetch(work_.keys.begin, 1);
      meet();
    };
    const Keys& share = kSparse ? work_.share : work_.keys;
    in_chains<kChainTerms<float>>(
        uniform(share.begin), uniform(share.end),
        [&](int first, int last) {
          split_kv::for_stretches<kChainTerms<float>, kSparse>(params_, shared_.work, {first, last},
                                                               take_keys, restart);
        },
        set_aside, take_back);
  }

  // For a warpgroup without rows.
  FMHA_DEVICE void only_load() {
    const auto load_tile = [&](int key) {
#pragma unroll
      for (int phase = 0; phase < 2; ++phase) {
        put_after(key, phase);
        if constexpr (kSpreads) {
          if (phase == 0) exchange().add_up();
        }
        meet();
        fetch(key, phase + 2);
      }
    };
    for_tiles(load_tile, [] {}, [] {});
  }

  FMHA_DEVICE void attend() {
    EarlierChains earlier;
    for_tiles([&](int key) { attend_tile(key); }, [&] { set_aside(earlier); },
              [&] { take_back(earlier); });
    store();
  }

  FMHA_DEVICE void attend_tile(int key) {
    float s[kScores], factors[2];
    multiply_keys(s, key);
    find_logits(s, key);
    weigh(s, key, factors);

    Weights weights;
#pragma unroll
    for (int i = 0; i < kScores / 2; ++i) {
      uint32_t parts[kParts];
      split_pair(s[2 * i], s[2 * i + 1], parts);
#pragma unroll
      for (int part = 0; part < kParts; ++part) weights[part][i] = parts[part];
    }
#pragma unroll
    for (auto& part : weights) pin(part);
    if constexpr (!kSharesRows) meet();
    multiply_values(weights, factors, key);
  }

  FMHA_DEVICE void multiply_keys(float (&s)[kScores], int key) {
    using Along = Operand<kGroupRows, Depth::kAlongChannels>;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      float sum[kScores];
      start_full_product<kOwnChannels>(
          sum, [&](int i) { return Along(own_panels(shared_.q[kSharesRows ? chunk : group_], i)); },
          [&](int i) { return Along(own_panels(shared_.buffers[chunk], i)); });
      arriving_.put(shared_.buffers[(chunk + 1) % 2]);
      if constexpr (!kSharesRows) fetch(key, 2);
      await_product<0>(sum);
#pragma unroll
      for (int i = 0; i < kScores; ++i) s[i] = chunk ? s[i] + sum[i] : sum[i];
      if constexpr (kSharesRows) {
        if (chunk == kChunks - 1) write_fragment(s, shared_.scores[threadIdx.x / 32]);
        meet();
        fetch(key, chunk + 2);
      }
    }
    if constexpr (kSharesRows) {
      join_fragment(s, shared_.scores[threadIdx.x / 32 ^ 4],
                    [](float a, float b) { return a + b; });
    }
    if constexpr (kSpreads) exchange().complete(s);
  }

  // Each tile has a sum of its own, which joins the total with a proper rounding.
  FMHA_DEVICE void multiply_values(Weights& weights, const float (&factors)[2], int key) {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const int phase = kChunks + chunk;
      float sum[kOutputs];
      start_full_product<kKeys>(
          sum, [&](int i) -> auto& { return weights[i]; },
          [&](int i) {
            return Operand<kKeys, Depth::kDownRows>(own_panels(shared_.buffers[phase % 2], i));
          });
      put_after(key, phase);
      await_product<0>(sum);
#pragma unroll
      for (auto& part : weights) pin(part);
#pragma unroll
      for (int i = 0; i < kOutputs; ++i)
        out_[chunk][i] = fmaf(out_[chunk][i], factors[row_of(i)], sum[i]);
      meet();
      fetch(key, phase + 2);
    }
  }

  FMHA_DEVICE void find_logits(float (&s)[kScores], int key) const {
    const Row rows[2] = {own_row(0), own_row(1)};
    RowOptions<float> options[2] = {};
    if (p_.adds_terms) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        options[i] = row_options<float>(p_, work_.sequence, rows[i].head, rows[i].index,
                                        work_.position(rows[i]));
      }
    }
    apply_options<Exact<float>, InFragment>(s, p_, options,
                                            {.first = key + first_column(), .end = work_.keys.end});
    if (kSparse && work_.is_broken(key, kKeys)) {
      uint32_t shown[2];
      split_kv::find_shown(shown, params_, work_, {tile_row(0), tile_row(1)},
                           sparse::OwnColumns{key}, kKeys);
#pragma unroll
      for (int row = 0; row < 2; ++row) hide_columns(s, row, shown[row]);
    }
    if (work_.is_masked) {
      uint32_t shown[2][kKeys / 32];
      split_kv::read_mask<kKeys>(shown, p_.mask,
                                 {offset_of(p_.mask, work_.sequence, rows[0].head, rows[0].index),
                                  offset_of(p_.mask, work_.sequence, rows[1].head, rows[1].index)},
                                 key, work_.keys.end);
      hide_unset(s, shown);
    }
    if (key < work_.seen_by_all.begin || key + kKeys > work_.seen_by_all.end) {
      hide_outside(s,
                   {visible_keys(p_, rows[0].index + work_.diagonal, work_.keys.end),
                    visible_keys(p_, rows[1].index + work_.diagonal, work_.keys.end)},
                   key);
    }
  }

  // Turns logits into weights, and gives the factors for the earlier ones.
  FMHA_DEVICE void weigh(float (&s)[kScores], int key, float (&factors)[2]) {
    float top[2] = {-kInfinity, -kInfinity}, sums[2] = {};
#pragma unroll
    for (int i = 0; i < kScores; ++i) top[row_of(i)] = fmaxf(top[row_of(i)], s[i]);
#pragma unroll
    for (int row = 0; row < 2; ++row) factors[row] = softmax_[row].raise(quad_max(top[row]));
#pragma unroll
    for (int i = 0; i < kScores; ++i) sums[row_of(i)] += s[i] = softmax_[row_of(i)].weight(s[i]);
#pragma unroll
    for (int row = 0; row < 2; ++row) softmax_[row].sum += sums[row];
    if (p_.dropout.is_on()) {
      const int row = work_.first_index + tile_row(0);
      Kept<InFragment, kScores>(p_, {work_.sequence, work_.group, row, key + first_column()})
          .drop(s);
    }
  }

  FMHA_DEVICE void set_aside(EarlierChains& earlier) {
    float sums[2] = {softmax_[0].sum, softmax_[1].sum};
    float references[2] = {softmax_[0].reference, softmax_[1].reference};
    earlier.out.take_from(out_[0]);
    earlier.sum.take_from(sums);
    earlier.reference.take_from(references);
    softmax_[0].sum = softmax_[1].sum = 0;
  }

  FMHA_DEVICE void take_back(EarlierChains& earlier) {
    float sums[2] = {}, references[2] = {};
    earlier.sum.add_to(sums, [](int) { return 1.f; });
    earlier.reference.add_to(references, [](int) { return 1.f; });
    const float factors[2] = {softmax_[0].add({references[0], sums[0]}),
                              softmax_[1].add({references[1], sums[1]})};
    earlier.out.add_to(out_[0], [&](int i) { return factors[row_of(i)]; });
  }

  template <bool kInPairs>
  FMHA_DEVICE void store_row(int half, float* row, int64_t stride) const {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const int channel = start_of(chunk) + first_channel() + first_column();
      store_floats<kInPairs>(out_[chunk], half, row + channel * stride,
                             int(p_.out.shape[3]) - channel, stride);
    }
  }

  FMHA_DEVICE void store() {
    const split_kv::Partition& partition = params_.partition;
    const bool leads_row = start_of(0) + first_channel() + first_column() == 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Partial softmax{softmax_[half].reference, quad_sum(softmax_[half].sum)};
      if (tile_row(half) >= work_.rows) continue;
      if (work_.is_split()) {
        const int64_t index = work_.partial_index(partition, tile_row(half));
        if (leads_row) static_cast<Partial*>(partition.partial_softmax)[index] = softmax;
        store_row<false>(half, static_cast<float*>(partition.partial_out) + index * p_.out.shape[3],
                         1);
        continue;
      }
      const Row row = own_row(half);
      const auto [factor, lse] = work_.close<Exact<float>>(p_, row, softmax);
      if (leads_row) store_lse(p_, work_.row_offset(p_.lse, row), lse);
#pragma unroll
      for (auto& chunk : out_) scale_rows(chunk, {half ? 1 : factor, half ? factor : 1});
      float* to = static_cast<float*>(p_.out.data) + work_.row_offset(p_.out, row);
      has_whole_pieces(p_.out) ? store_row<true>(half, to, 1)
                               : store_row<false>(half, to, p_.out.stride[3]);
    }
  }

  const Params& params_;
  const Problem& p_;
  const Work& work_;
  Shared& shared_;
  const int group_;
  const bool in_pieces_;
  Arriving<kChunkChannels, kThreads> arriving_;
  Partial softmax_[2] = {Partial::empty(), Partial::empty()};  // of this thread's columns
  float out_[kChunks][kOutputs] = {};
};

}  // namespace fmha::cuda::sm90::float32
