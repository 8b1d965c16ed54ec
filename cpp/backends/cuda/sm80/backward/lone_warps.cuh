// Each warp owns 16 keys, whose weights and gradients feed dv and dk from registers. Where those
// cannot hold all the channels, each of two blocks takes a slice, and works out all the scores.
#pragma once

#include "sm80/backward/block.cuh"

namespace fmha::cuda::sm80::backward {

// Two warps on one scheduler should not reach the exponentials together. So dq is a step late, and
// half of the warps make it at the start of that step, the others at its end.
template <Shape kShape>
constexpr int kDqDelay = kShape.warps > 4;

template <class T, Shape kShape>
class LoneWarps : public Block<T, kShape, Pool<kShape>[1 + kDqDelay<kShape>]> {
  using Base = Block<T, kShape, Pool<kShape>[1 + kDqDelay<kShape>]>;
  using Base::kChannels, Base::kDim, Base::kRows, Base::warp;
  using typename Base::KeyTile, typename Base::Packed, typename Base::RowTile,
      typename Base::Scores;
  using Sums = float[1][kChannels / 2];
  static constexpr int kDelay = kDqDelay<kShape>;
  static constexpr bool kKeepsKeys = kDim == 64 && !kShape.variant.options;

 public:
  using Base::Base;

  FMHA_DEVICE void run() {
    if (this->steps()) take_steps();
    this->finish(dk_, false, 2 * warp(), warp(), channel());
    this->finish(dv_, true, 2 * warp() + 1, warp(), channel());
  }

 private:
  FMHA_DEVICE int channel() const { return this->slice() * kChannels; }
  FMHA_DEVICE auto& gradients(unsigned step) const { return this->shared_.exchange[step & kDelay]; }

  FMHA_DEVICE void take_steps() {
    this->load_first_tiles();
    if constexpr (kKeepsKeys) {
#pragma unroll
      for (int step = 0; step < kDim / 16; ++step) {
        this->k().load_left(k_[step], 16 * warp(), step);
        this->v().load_left(v_[step], 16 * warp(), step);
      }
    }
    unsigned steps = this->steps();
#pragma unroll 1
    for (unsigned number = 0; number < steps + kDelay; ++number) {
      if (number < steps) this->begin_step(number, steps);
      const bool makes_dq = present(this->pass_.dq) && number + 1 > kDelay;
      const bool is_early = kDelay && warp() < kShape.warps / 2;
      if (makes_dq && is_early) add_dq(number - kDelay);
      if (number < steps) take_step(number);
      if (makes_dq && !is_early) add_dq(number - kDelay);
      this->await_tiles();
      if (makes_dq) this->end_dq_turn(number - kDelay);
    }
  }

  FMHA_DEVICE void take_step(unsigned number) {
    const auto weights = this->weights_of(number);
    Scores s = {}, dp = {};
    multiply_tokens(s, this->k(), k_, this->q(number));
    multiply_tokens(dp, this->v(), v_, this->dout(number));
    this->look_ahead(number);
    Packed kept, ds;
    this->find_gradients(number, weights, s, dp, kept, ds);
    this->pool(ds, gradients(number));
    accumulate(dv_, kept, this->dout(number));
    accumulate(dk_, ds, this->q(number));
    if constexpr (!kDelay) __syncthreads();
  }

  FMHA_DEVICE void add_dq(unsigned number) const { this->relay_dq(number, gradients(number)); }

  template <class Left>
  FMHA_DEVICE void multiply_tokens(Scores& sums, KeyTile keys, Left& kept, RowTile rows) const {
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
      auto& left = kept[kKeepsKeys ? step : 0];
      if constexpr (!kKeepsKeys) keys.load_left(left, 16 * warp(), step);
      rows.template multiply_transposed<T>(as_row(sums), left, 0, step);
    }
  }

  FMHA_DEVICE void accumulate(Sums& sums, const Packed& own, RowTile rows) const {
#pragma unroll
    for (int step = 0; step < kRows / 16; ++step) {
      const uint32_t* x = own + 4 * step;
      rows.template multiply<T>(sums, {{x[0], x[1], x[2], x[3]}}, 0, step, channel());
    }
  }

  uint32_t k_[kKeepsKeys ? kDim / 16 : 1][1][4], v_[kKeepsKeys ? kDim / 16 : 1][1][4];
  Sums dk_ = {}, dv_ = {};
};

}  // namespace fmha::cuda::sm80::backward
