// For heads too wide for one warp's registers. Shared memory limits these, so the work is divided
// to read it least: half of the warps work with q and k, and the others with dout and v.
//
// Of a pair with the same 16 keys, one makes s and the other dp, and they swap half of the rows.
// From the pools, a warp then adds to 64 channels of dk or of dv for all the keys.
#pragma once

#include "sm80/backward/block.cuh"

namespace fmha::cuda::sm80::backward {

template <Shape kShape>
struct PairExchange {
  Pool<kShape> pools[2];  // of the gradients, and of the weights
  float4 swapped[kShape.warps][kShape.rows / 16][32];
};

template <class T, Shape kShape>
class PairedWarps : public Block<T, kShape, PairExchange<kShape>> {
  using Base = Block<T, kShape, PairExchange<kShape>>;
  using Base::kDim, Base::kKeyBlocks, Base::kRows, Base::kWarpRows, Base::N;
  using Base::key_block, Base::row_block, Base::warp;
  using typename Base::KeyTile, typename Base::Packed, typename Base::RowTile,
      typename Base::Scores;
  static constexpr int kWarpChannels = kDim / kKeyBlocks;
  static constexpr int kKeptSteps = 8;  // of 16 channels of k or v, in registers

 public:
  using Base::Base;

  FMHA_DEVICE void run() {
    if (this->steps()) take_steps();
    this->finish(sums_, has_values(), warp(), 0, channel());
  }

 private:
  static FMHA_DEVICE bool has_values() { return row_block(); }
  static FMHA_DEVICE int channel() { return key_block() * kWarpChannels; }
  FMHA_DEVICE auto& exchange() const { return this->shared_.exchange; }
  FMHA_DEVICE KeyTile keys() const { return has_values() ? this->v() : this->k(); }
  FMHA_DEVICE RowTile rows(unsigned step) const {
    return has_values() ? this->dout(step) : this->q(step);
  }

  FMHA_DEVICE void take_steps() {
    this->load_first_tiles();
#pragma unroll
    for (int step = 0; step < kKeptSteps; ++step) {
      keys().load_left(kept_[step], 16 * key_block(), step);
    }
    unsigned steps = this->steps();
#pragma unroll 1
    for (unsigned number = 0; number < steps; ++number) {
      this->begin_step(number, steps);
      fill_pools(number);
      __syncthreads();
      // Ending a turn waits for its additions to land, and new copies would queue behind them.
      if (number > 0) this->end_dq_turn(number - 1);
      this->look_ahead(number);
      accumulate(number);
      if (present(this->pass_.dq)) this->relay_dq(number, exchange().pools[0]);
      this->await_tiles();
    }
    this->end_dq_turn(steps - 1);
  }

  FMHA_DEVICE void fill_pools(unsigned number) {
    const auto weights = this->weights_of(number);
    const int first = row_block() * kWarpRows;
    Scores own = {}, other = {};
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
      auto& left = kept_[min(step, kKeptSteps)];
      if (step >= kKeptSteps) keys().load_left(left, 16 * key_block(), step);
      rows(number).template multiply_transposed<T>(as_row(own), left, first, step);
      rows(number).template multiply_transposed<T>(as_row(other), left, first ^ kWarpRows, step);
    }
    swap_in_pair(other);
    Scores s, dp;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      s[i] = has_values() ? other[i] : own[i];
      dp[i] = has_values() ? own[i] : other[i];
    }
    Packed kept, ds;
    this->find_gradients(number, weights, s, dp, kept, ds);
    this->pool(ds, exchange().pools[0]);
    this->pool(kept, exchange().pools[1]);
  }

  FMHA_DEVICE void swap_in_pair(Scores& x) const {
    write_fragment(x, exchange().swapped[warp()]);
    asm volatile("bar.sync %0, 64;" ::"r"(1 + key_block()) : "memory");
    join_fragment(x, exchange().swapped[warp() ^ kKeyBlocks], [](float, float y) { return y; });
  }

  FMHA_DEVICE void accumulate(unsigned number) {
    const auto& pool = exchange().pools[has_values()];
#pragma unroll
    for (int step = 0; step < kRows / 16; ++step) {
      uint32_t left[kKeyBlocks][4];
#pragma unroll
      for (int m = 0; m < kKeyBlocks; ++m) {
        load_matrices(left[m], shared_address(pool[m][4 * step]) + 16 * lane());
      }
      rows(number).template multiply<T>(sums_, left, 0, step, channel());
    }
  }

  uint32_t kept_[kKeptSteps + 1][1][4];
  float sums_[kKeyBlocks][kWarpChannels / 2] = {};
};

}  // namespace fmha::cuda::sm80::backward
