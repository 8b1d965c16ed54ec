// The consumers that make dk and dv of wide heads. The first warpgroup finds the weights and has
// dv. The second takes the weights from it, finds their gradients, and has dk.
#pragma once

#include "sm90/backward/consumer.cuh"

namespace fmha::cuda::sm90::backward {

template <class L>
class KeyGradients : Consumer<L> {
  using Base = Consumer<L>;
  using Base::group_, Base::shared_, Base::taken_, Base::warp_;
  using typename Base::Packed, typename Base::Scores, typename Base::Slots, typename Base::T;

 public:
  using Base::Base;

  FMHA_DEVICE void run() {
    group_ == 0 ? run_as<kScoreSide, kValueSide>() : run_as<kValueSide, kScoreSide>();
  }

 private:
  // The first product is on one side, and the gradient on the other.
  template <Side kFirst, Side kSecond>
  FMHA_DEVICE void run_as() {
    this->take_jobs([&] {
      float sums[L::channels(kSecond) / 2] = {};
      this->await_own(kScoreSide);
      this->release_own(kSecond);
      const int steps = this->steps();
      if (steps == 0) this->release_own(kFirst);
#pragma unroll 1
      for (int left = steps - 1; left >= 0; --left, ++taken_) {
        take_step<kFirst, kSecond>(sums, left);
      }
      this->template finish<kSecond>(sums);
    });
  }

  template <Side kFirst, Side kSecond>
  FMHA_DEVICE void take_step(float (&sums)[L::channels(kSecond) / 2], int& left) {
    const Slots slots = this->next_slots();
    Scores x;
    this->await(slots, kFirst);
    this->template start_scores<kFirst>(x, slots);
    this->await(slots, kSecond);
    const Step step = this->step(taken_);
    auto weights = this->weights_of(step, kFirst == kScoreSide ? this->shown_in(step) : ~0u);
    weights.pin();
    await_product<0>(x);
    if (this->ends_job(left, step.flags)) this->release_own(kFirst);

    Packed packed;
    auto& exchanged = shared_.exchange.weights[warp_ % 4];
    if constexpr (kFirst == kScoreSide) {
      Scores sloped;
#pragma unroll
      for (float& factor : sloped) factor = 1;
      weights.find(x, sloped, this->offsets(slots));
      weights.hide(x, step.flags & kEdge);
      multiply_into(sloped, x);
      weights.template pack_kept<T>(x, packed);
      this->template start_gradient<kSecond>(sums, packed, slots);
      __syncwarp();
      this->release(slots, kFirst);
      shared_.exchange_drained.wait(taken_ - 1);
      write_fragment(sloped, exchanged);
      hand_over(shared_.exchange_filled);
    } else {
      __syncwarp();
      this->release(slots, kFirst);
      weights.find_factors(x, this->deltas(slots));
      shared_.exchange_filled.wait(taken_);
      join_fragment(x, exchanged, [](float a, float b) { return a * b; });
      pack_fragment<T>(x, packed);
      hand_over(shared_.exchange_drained);
      weights.store_dbias(this->params_.pass, x);
      this->template start_gradient<kSecond>(sums, packed, slots);
    }
    await_product<0>(sums);
    pin(packed);
    this->release(slots, kSecond);
  }
};

}  // namespace fmha::cuda::sm90::backward
