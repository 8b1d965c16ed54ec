// What a block does however its warps divide a tile: fetch each step's rows, turn transposed
// scores into packed weights and gradients, and make dq from the gradients that the warps pool.
#pragma once

#include "gradients/store.cuh"
#include "gradients/weights.cuh"
#include "sm80/backward/loader.cuh"

namespace fmha::cuda::sm80::backward {

// recipe.py chooses the numbers.
struct Shape {
  int d;
  int channels;    // in a block's slice of the gradients
  int rows, keys;  // in a tile
  int warps;
  Variant variant;
};

// A tile's packed fragments, as 8 x 8 matrices.
template <Shape kShape>
using Pool = uint32_t[kShape.keys / 16][kShape.rows / 4][32];

// `Exchange` is what the warps hand to each other.
template <class T, Shape kShape, class Exchange>
class Block {
 protected:
  static constexpr int kDim = kShape.d, kChannels = kShape.channels, kWarps = kShape.warps;
  static constexpr int kRows = kShape.rows, kKeys = kShape.keys;
  static constexpr int kKeyBlocks = kKeys / 16;
  // A warp has the scores of 16 keys and these rows.
  static constexpr int kWarpRows = kRows * kKeyBlocks / kWarps, N = kWarpRows / 2;
  // The lanes of one warp work out this many steps at a time.
  static constexpr int kPlanned = 8;

  using KeyTile = Tile<kKeys, kDim>;
  using RowTile = Tile<kRows, kDim>;
  using Scores = float[N];
  using Packed = uint32_t[N / 2];
  using TileWeights = Weights<Fast, InTransposedFragment, N, kShape.variant>;

  static constexpr bool kSparse = kShape.variant.sparse;

  struct Step : RowStep {
    bool ends_job;  // only a sparse one
    const T *q, *dout;
  };

 public:
  struct Shared {
    uint8_t k[KeyTile::kBytes], v[KeyTile::kBytes];
    uint8_t q[2][RowTile::kBytes], dout[2][RowTile::kBytes];
    Exchange exchange;
    float terms[2][2 * kRows];
    Step steps[2 * kPlanned];
    Job job;
    int last_planned;
  };

  FMHA_DEVICE Block(const SweepParams& params, Shared& shared)
      : pass_(params.pass),
        sweep_(params.sweep),
        job_(shared.job),
        shared_(shared),
        steps_(kSparse && ShownSteps(sweep_, job_, job_.end).any() ? INT32_MAX : 0) {}

 protected:
  static FMHA_DEVICE unsigned warp() { return threadIdx.x / 32; }
  static FMHA_DEVICE int key_block() { return kWarps > kKeyBlocks ? warp() % kKeyBlocks : warp(); }
  static FMHA_DEVICE int row_block() { return kWarps > kKeyBlocks ? warp() / kKeyBlocks : 0; }
  FMHA_DEVICE int slice() const { return kDim > kChannels ? job_.slice : 0; }

  // Steps are counted from 0 here, in the order in which they are taken.
  // A sparse job knows how many it has only once it begins the last.
  FMHA_DEVICE unsigned steps() const { return kSparse ? steps_ : job_.end - job_.begin; }
  FMHA_DEVICE void begin_step(unsigned number, unsigned& steps) {
    if (kSparse && planned(number).ends_job) steps = steps_ = number + 1;
  }
  FMHA_DEVICE KeyTile k() const { return {shared_address(shared_.k)}; }
  FMHA_DEVICE KeyTile v() const { return {shared_address(shared_.v)}; }
  FMHA_DEVICE RowTile q(unsigned step) const { return {shared_address(shared_.q[step % 2])}; }
  FMHA_DEVICE RowTile dout(unsigned step) const { return {shared_address(shared_.dout[step % 2])}; }

  FMHA_DEVICE void load_first_tiles() const {
    const Problem& p = pass_.problem;
    load_tokens<T, kWarps>(k(), p.k, job_.sequence.k, job_.head, job_.first);
    load_tokens<T, kWarps>(v(), p.v, job_.sequence.k, job_.head, job_.first);
    plan(0);
    __syncthreads();
    fetch(0);
    await_tiles();
  }

  FMHA_DEVICE void look_ahead(unsigned number) const {
    if (number + 1 < steps()) fetch(number + 1);
    if (number % kPlanned == 2) plan(number - 2 + kPlanned);
  }

  static FMHA_DEVICE void await_tiles() {
    await_copies<0>();
    __syncthreads();
  }

  FMHA_DEVICE TileWeights weights_of(unsigned number) const {
    const Step& step = planned(number);
    TileWeights weights{pass_.problem, job_.sequence, step.head,
                        step.row + row_block() * kWarpRows + first_column(),
                        job_.first + 16 * key_block() + first_row()};
    if (kSparse && step.has_edge) weights.read_chart(sweep_.roster.chart);
    return weights;
  }

  FMHA_DEVICE void find_gradients(unsigned number, const TileWeights& weights, Scores& s,
                                  Scores& dp, Packed& kept, Packed& ds) const {
    const float* terms = shared_.terms[number % 2] + row_block() * kWarpRows;
    weights.find_factors(dp, ColumnTerms{terms + kRows});
    weights.find(s, dp, ColumnTerms{terms});
    weights.hide(s, planned(number).has_edge);
    multiply_into(dp, s);
    if (slice() == 0) weights.store_dbias(pass_, dp);
    weights.template pack_kept<T>(s, kept);
    pack_fragment<T>(dp, ds);
  }

  static FMHA_DEVICE void pool(const Packed& packed, Pool<kShape>& pool) {
#pragma unroll
    for (int i = 0; i < N / 2; ++i) pool[key_block()][row_block() * N / 2 + i][lane()] = packed[i];
  }

  FMHA_DEVICE void relay_dq(unsigned number, const Pool<kShape>& ds) const {
    const Step& step = planned(number);
    const int place = dq_place(step);
    float* sums = static_cast<float*>(pass_.dq_relay.sums) + int64_t{place} * kRows * kChannels;
    const RunningSum total(sums + warp() * 32 * kDqSums, pass_.dq_relay.turns_at(place), step.turn,
                           pass_.is_ordered);
    float dq[M][kDqSums / M] = {};
    multiply_dq(dq, ds);
    if (!total.add(reinterpret_cast<float (&)[kDqSums]>(dq))) return;
#pragma unroll
    for (int m = 0; m < M; ++m) {
      const int row = step.row + 16 * (dq_block() + m);
      store_fragment<T>(dq[m], pass_.problem.scale_f32,
                        {pass_.dq, job_.sequence.q, step.head, row, dq_channel()});
    }
  }

  // After a barrier that follows every warp's `relay_dq`.
  FMHA_DEVICE void end_dq_turn(unsigned number) const {
    const Step& step = planned(number);
    if (present(pass_.dq) && threadIdx.x == 0 && !step.turn.is_last) {
      end_turn(pass_.dq_relay.turns_at(dq_place(step)));
    }
  }

  // kBlocks blocks of 16 keys from `block` on. Each call in the block has a `share` of its own.
  template <int kBlocks, int kSums>
  FMHA_DEVICE void finish(float (&sums)[kBlocks][kSums], bool is_dv, int share, int block,
                          int channel) const {
    const fmha_tensor& gradient = is_dv ? pass_.dv : pass_.dk;
    const float factor = is_dv ? factor_after_packing<T>(pass_.problem) : pass_.problem.scale_f32;
    auto& all = reinterpret_cast<float (&)[kBlocks * kSums]>(sums);
    if (!present(gradient) ||
        !join_parts(all, sweep_, job_, 2 * kKeys * kChannels, share * 32 * kBlocks * kSums, share))
      return;
#pragma unroll
    for (int m = 0; m < kBlocks; ++m) {
      const int key = job_.first + 16 * (block + m);
      store_fragment<T>(sums[m], factor, {gradient, job_.sequence.k, job_.head, key, channel});
    }
  }

  const Pass& pass_;
  const Sweep& sweep_;
  const Job& job_;
  Shared& shared_;

 private:
  unsigned steps_;

  // A warp's part of dq is M blocks of 16 rows, by kDqChannels.
  static constexpr int M = kRows > 16 ? 2 : 1, kWarpsAcross = kWarps / (kRows / (16 * M));
  static constexpr int kDqChannels = kChannels / kWarpsAcross, kDqSums = M * kDqChannels / 2;

  FMHA_DEVICE Step& planned(unsigned step) const { return shared_.steps[step % (2 * kPlanned)]; }

  FMHA_DEVICE void plan(int first) const {
    const int own = first + threadIdx.x - 32 * (kWarps - 1);
    if (own < first) return;
    if constexpr (kSparse) {
      plan_shown(first);
    } else if (own < min(first + kPlanned, job_.end - job_.begin)) {
      post(own, {pass_, sweep_, job_, job_.end - 1 - own}, false);
    }
  }

  FMHA_DEVICE void plan_shown(int first) const {
    ShownSteps shown(sweep_, job_, first ? shared_.last_planned : job_.end);
    ShownStep own;
    int count = 0;
#pragma unroll 1
    for (; count < kPlanned && shown.any(); ++count) {
      const ShownStep step = shown.take();
      if (count == lane()) own = step;
    }
    if (lane() >= count) return;
    const bool is_last = lane() == count - 1;
    if (is_last) shared_.last_planned = own.number;
    post(first + lane(), own.row_step(pass_, sweep_, job_), is_last && !shown.any());
  }

  FMHA_DEVICE void post(int number, const RowStep& step, bool ends_job) const {
    const auto row_in = [&](const fmha_tensor& t) {
      return static_cast<const T*>(t.data) + job_.sequence.q.offset(t, step.head, step.row);
    };
    planned(number) = {step, ends_job, row_in(pass_.problem.q), row_in(pass_.dout)};
  }

  FMHA_DEVICE void fetch(unsigned number) const {
    const Step& step = planned(number);
    const int rows = job_.sequence.q.length - step.row;
    const auto fill = [&](RowTile tile, const fmha_tensor& t, const T* origin) {
      tile.template fill<kWarps>(rows, t.shape[3], origin, 0, 2 * t.stride[2]);
    };
    fill(q(number), pass_.problem.q, step.q);
    fill(dout(number), pass_.dout, step.dout);
    if (const int term = 4 * threadIdx.x; term < 2 * kRows) {
      copy_async(shared_address(shared_.terms[number % 2] + term),
                 pass_.terms_at<float>(step.place) + term, true);
    }
    commit_copies();
  }

  FMHA_DEVICE int dq_place(const Step& step) const {
    return step.place * (kDim / kChannels) + slice();
  }
  static FMHA_DEVICE int dq_block() { return warp() / kWarpsAcross * M; }
  FMHA_DEVICE int dq_channel() const {
    return slice() * kChannels + warp() % kWarpsAcross * kDqChannels;
  }

  FMHA_DEVICE void multiply_dq(float (&dq)[M][kDqSums / M], const Pool<kShape>& ds) const {
    // Transposing a block of 16 x 16 also swaps the two matrices off its diagonal.
    const int matrix = lane() / 16 + lane() / 8 % 2 * 2;
#pragma unroll
    for (int keys = 0; keys < kKeyBlocks; ++keys) {
      uint32_t left[M][4];
#pragma unroll
      for (int m = 0; m < M; ++m) {
        const uint32_t* words = ds[keys][4 * (dq_block() + m) + matrix];
        load_transposed_matrices(left[m], shared_address(words + lane() % 8 * 4));
      }
      k().template multiply<T>(dq, left, 0, keys, dq_channel());
    }
  }
};

}  // namespace fmha::cuda::sm80::backward
