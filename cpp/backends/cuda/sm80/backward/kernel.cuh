// The backward pass on mma.sync. Each warp owns 16 keys, and has its scores transposed, so that the
// weights and their gradients feed dv and dk from registers. For dq the warps pool theirs.
//
// Where the registers cannot hold all of dk and dv, either two warps have the same keys, each with
// half of the scores and half of the channels, or two blocks have, each with all of the scores.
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

template <class T, Shape kShape>
class Kernel {
  static constexpr int kDim = kShape.d, kChannels = kShape.channels, kWarps = kShape.warps;
  static constexpr int kRows = kShape.rows, kKeys = kShape.keys;
  static constexpr int kKeyBlocks = kKeys / 16, kSharers = kWarps / kKeyBlocks;
  static constexpr int kWarpRows = kRows / kSharers, kWarpChannels = kChannels / kSharers;
  static constexpr int N = kWarpRows / 2;
  static constexpr bool kKeepsKeys = kDim == 64 && !kShape.variant.options;
  // A warp's part of dq is M blocks of 16 rows, by kDqChannels.
  static constexpr int M = kRows > 16 ? 2 : 1, kWarpsAcross = kWarps / (kRows / (16 * M));
  static constexpr int kDqChannels = kChannels / kWarpsAcross, kDqSums = M * kDqChannels / 2;
  // Two warps on one scheduler should not reach the exponentials together. So dq is a step late,
  // and half of the warps make it at the start of that step, the others at its end.
  static constexpr int kDelay = kWarps > 4 && kSharers == 1;
  // The lanes of one warp work out this many steps at a time.
  static constexpr int kPlanned = 8;

  using KeyTile = Tile<kKeys, kDim>;
  using RowTile = Tile<kRows, kDim>;
  using Packed = uint32_t[N / 2];
  using Pool = uint32_t[kKeyBlocks][kRows / 4][32];  // packed fragments: 8 x 8 matrices
  using Sums = float[kWarpChannels / 2];

  struct Step : RowStep {
    const T *q, *dout;
  };

  struct Shared {
    uint8_t k[KeyTile::kBytes], v[KeyTile::kBytes];
    uint8_t q[2][RowTile::kBytes], dout[2][RowTile::kBytes];
    Pool pools[kSharers + kDelay];  // of the gradients, and the weights if warps share keys
    float terms[2][2 * kRows];
    Step steps[2 * kPlanned];
    Job job;
  };

 public:
  static constexpr int kSharedBytes = sizeof(Shared);

  static FMHA_DEVICE void run(const SweepParams& params) {
    extern __shared__ __align__(128) unsigned char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    Job& job = shared.job;
    claim_keys(params, job);
    if (!job.exists) return;
    Kernel block(params, job, shared);
    if (job.begin < job.end) block.take_steps();
    block.finish(block.dk_, 0, params.pass.dk, params.pass.problem.scale_f32);
    block.finish(block.dv_, 1, params.pass.dv, factor_after_packing<T>(params.pass.problem));
  }

 private:
  FMHA_DEVICE Kernel(const SweepParams& params, const Job& job, Shared& shared)
      : pass_(params.pass), sweep_(params.sweep), job_(job), shared_(shared) {}

  static FMHA_DEVICE unsigned warp() { return threadIdx.x / 32; }
  static FMHA_DEVICE int key_block() { return kSharers > 1 ? warp() % kKeyBlocks : warp(); }
  static FMHA_DEVICE int sharer() { return kSharers > 1 ? warp() / kKeyBlocks : 0; }
  FMHA_DEVICE int slice() const { return kDim > kChannels ? job_.slice : 0; }
  FMHA_DEVICE int own_channel() const { return slice() * kChannels + sharer() * kWarpChannels; }

  FMHA_DEVICE KeyTile k() const { return {shared_address(shared_.k)}; }
  FMHA_DEVICE KeyTile v() const { return {shared_address(shared_.v)}; }
  FMHA_DEVICE RowTile q(unsigned step) const { return {shared_address(shared_.q[step % 2])}; }
  FMHA_DEVICE RowTile dout(unsigned step) const { return {shared_address(shared_.dout[step % 2])}; }
  FMHA_DEVICE Step& planned(unsigned step) const { return shared_.steps[step % (2 * kPlanned)]; }

  // Steps are counted from 0 here, in the order in which they are taken.
  FMHA_DEVICE void plan(int first) const {
    const int own = first + threadIdx.x - 32 * (kWarps - 1);
    if (own < first || own >= min(first + kPlanned, job_.end - job_.begin)) return;
    const RowStep step(pass_, sweep_, job_, job_.end - 1 - own);
    const auto row_in = [&](const fmha_tensor& t) {
      return static_cast<const T*>(t.data) + job_.sequence.q.offset(t, step.head, step.row);
    };
    planned(own) = {step, row_in(pass_.problem.q), row_in(pass_.dout)};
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

  static FMHA_DEVICE void await_tiles() {
    await_copies<0>();
    __syncthreads();
  }

  FMHA_DEVICE void take_steps() {
    const Problem& p = pass_.problem;
    load_tokens<T, kWarps>(k(), p.k, job_.sequence.k, job_.head, job_.first);
    load_tokens<T, kWarps>(v(), p.v, job_.sequence.k, job_.head, job_.first);
    plan(0);
    __syncthreads();
    fetch(0);
    await_tiles();
    if constexpr (kKeepsKeys) {
#pragma unroll
      for (int step = 0; step < kDim / 16; ++step) {
        k().load_left(k_[step], 16 * key_block(), step);
        v().load_left(v_[step], 16 * key_block(), step);
      }
    }
    const unsigned steps = job_.end - job_.begin;
#pragma unroll 1
    for (unsigned number = 0; number < steps + kDelay; ++number) {
      if (number + 1 < steps) fetch(number + 1);
      if (number % kPlanned == 2) plan(number - 2 + kPlanned);
      const bool makes_dq = present(pass_.dq) && number + 1 > kDelay;
      const bool is_early = kDelay && warp() < kWarps / 2;
      if (makes_dq && is_early) relay_dq(number - kDelay);
      if (number < steps) take_step(number);
      if (makes_dq && !is_early) relay_dq(number - kDelay);
      await_tiles();
      const Step& step = planned(number - kDelay);
      if (makes_dq && threadIdx.x == 0 && !step.turn.is_last) {
        end_turn(pass_.dq_relay.turns_at(dq_place(step)));
      }
    }
  }

  FMHA_DEVICE Pool& gradient_pool(unsigned step) const { return shared_.pools[step & kDelay]; }

  FMHA_DEVICE int dq_place(const Step& step) const {
    return step.place * (kDim / kChannels) + slice();
  }

  template <class Left>
  FMHA_DEVICE void multiply_tokens(float (&sums)[N], KeyTile keys, Left& kept, RowTile rows) const {
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
      auto& left = kept[kKeepsKeys ? step : 0];
      if constexpr (!kKeepsKeys) keys.load_left(left, 16 * key_block(), step);
      rows.template multiply_transposed<T>(as_row(sums), left, sharer() * kWarpRows, step);
    }
  }

  FMHA_DEVICE void pool(const Packed& packed, Pool& pool) const {
#pragma unroll
    for (int i = 0; i < N / 2; ++i) pool[key_block()][sharer() * N / 2 + i][lane()] = packed[i];
  }

  FMHA_DEVICE void accumulate(Sums& sums, const Packed& own, const Pool& pool, RowTile rows) const {
#pragma unroll
    for (int step = 0; step < kRows / 16; ++step) {
      uint32_t left[1][4];
      if constexpr (kSharers > 1) {
        load_matrices(left[0], shared_address(pool[key_block()][4 * step]) + 16 * lane());
      } else {
#pragma unroll
        for (int i = 0; i < 4; ++i) left[0][i] = own[4 * step + i];
      }
      rows.template multiply<T>(as_row(sums), left, 0, step, own_channel());
    }
  }

  FMHA_DEVICE void take_step(unsigned number) {
    const Step& step = planned(number);
    const int first = sharer() * kWarpRows;
    const Weights<Fast, InTransposedFragment, N, kShape.variant> weights(
        pass_.problem, job_.sequence, step.head, step.row + first + first_column(),
        job_.first + 16 * key_block() + first_row());
    float s[N] = {}, dp[N] = {};
    multiply_tokens(s, k(), k_, q(number));
    multiply_tokens(dp, v(), v_, dout(number));

    const float* terms = shared_.terms[number % 2] + first;
    weights.find_factors(dp, ColumnTerms{terms + kRows});
    weights.find(s, dp, ColumnTerms{terms});
    weights.hide(s, step.has_edge);
    multiply_into(dp, s);
    Packed kept, ds;
    weights.template pack_kept<T>(s, kept);
    pack_fragment<T>(dp, ds);
    pool(ds, gradient_pool(number));
    if constexpr (kSharers > 1) {
      pool(kept, shared_.pools[1]);
      __syncthreads();
    }
    accumulate(dv_, kept, shared_.pools[kSharers - 1], dout(number));
    accumulate(dk_, ds, gradient_pool(number), q(number));
    if constexpr (kSharers == 1 && !kDelay) __syncthreads();
  }

  static FMHA_DEVICE int dq_block() { return warp() / kWarpsAcross * M; }
  FMHA_DEVICE int dq_channel() const {
    return slice() * kChannels + warp() % kWarpsAcross * kDqChannels;
  }

  FMHA_DEVICE void relay_dq(unsigned number) const {
    const Step& step = planned(number);
    const int place = dq_place(step);
    float* sums = static_cast<float*>(pass_.dq_relay.sums) + int64_t{place} * kRows * kChannels;
    const RunningSum total(sums + warp() * 32 * kDqSums, pass_.dq_relay.turns_at(place), step.turn,
                           pass_.is_ordered);
    float dq[M][kDqSums / M] = {};
    multiply_dq(dq, gradient_pool(number));
    if (!total.add(reinterpret_cast<float (&)[kDqSums]>(dq))) return;
#pragma unroll
    for (int m = 0; m < M; ++m) {
      const int row = step.row + 16 * (dq_block() + m);
      store_fragment<T>(dq[m], pass_.problem.scale_f32,
                        {pass_.dq, job_.sequence.q, step.head, row, dq_channel()});
    }
  }

  FMHA_DEVICE void multiply_dq(float (&dq)[M][kDqSums / M], const Pool& pool) const {
    // Transposing a block of 16 x 16 also swaps the two matrices off its diagonal.
    const int matrix = lane() / 16 + lane() / 8 % 2 * 2;
#pragma unroll
    for (int keys = 0; keys < kKeyBlocks; ++keys) {
      uint32_t left[M][4];
#pragma unroll
      for (int m = 0; m < M; ++m) {
        const uint32_t* words = pool[keys][4 * (dq_block() + m) + matrix];
        load_transposed_matrices(left[m], shared_address(words + lane() % 8 * 4));
      }
      k().template multiply<T>(dq, left, 0, keys, dq_channel());
    }
  }

  FMHA_DEVICE void finish(Sums& sums, int which, const fmha_tensor& gradient, float factor) const {
    const int share = 2 * warp() + which;
    if (present(gradient) &&
        join_parts(sums, sweep_, job_, 2 * kKeys * kChannels, share * 16 * kWarpChannels, share)) {
      const int key = job_.first + 16 * key_block();
      store_fragment<T>(sums, factor, {gradient, job_.sequence.k, job_.head, key, own_channel()});
    }
  }

  const Pass& pass_;
  const Sweep& sweep_;
  const Job& job_;
  Shared& shared_;
  uint32_t k_[kKeepsKeys ? kDim / 16 : 1][1][4], v_[kKeepsKeys ? kDim / 16 : 1][1][4];
  Sums dk_ = {}, dv_ = {};
};

}  // namespace fmha::cuda::sm80::backward
