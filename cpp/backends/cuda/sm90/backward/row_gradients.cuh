// The consumers that make dq in a sweep of its own. Each warpgroup has 64 rows, as in the forward
// pass.
#pragma once

#include "sm90/backward/consumer.cuh"

namespace fmha::cuda::sm90::backward {

template <class L>
class RowGradients : Consumer<L> {
  using Base = Consumer<L>;
  using typename Base::Packed, typename Base::Scores, typename Base::Slots, typename Base::T;
  using Terms = RowTerms<float, InFragment, kScores>;

 public:
  using Base::Base;

  FMHA_DEVICE void run() {
    const Turns<2> turns(this->group_);
    this->take_jobs([&] {
      const Job& job = this->job();
      const Terms terms(this->params_.pass, job.sequence, job.head,
                        this->warp_token() + first_row());
      float dq[L::kD / 2] = {};
      this->await_own(kScoreSide);
      const int steps = this->steps();
      if (steps == 0) release_own();
#pragma unroll 1
      for (int left = steps - 1; left >= 0; --left) take_step(dq, terms, turns, left == 0);
      this->template finish<kScoreSide>(dq);
    });
  }

 private:
  FMHA_DEVICE void release_own() {
    Base::release_own(kValueSide);
    Base::release_own(kScoreSide);
  }

  FMHA_DEVICE void take_step(float (&dq)[L::kD / 2], const Terms& terms, const Turns<2>& turns,
                             bool is_last) {
    const Slots slots = this->next_slots();
    Scores s, dp;
    turns.wait();
    this->await(slots, kValueSide);
    this->template start_scores<kValueSide>(dp, slots);
    const Step& step = this->step(this->taken_++);
    this->await(slots, kScoreSide);
    this->template start_scores<kScoreSide>(s, slots);
    turns.pass();
    await_product<1>(dp);
    this->release(slots, kValueSide);
    auto weights = this->weights_of(step, this->shown_in(step));
    weights.pin();
    weights.find_factors(dp, terms.delta());
    pin(dp);
    await_product<0>(s);
    if (is_last) release_own();
    weights.find(s, dp, terms.offset());
    weights.hide(s, step.flags & kEdge);
    multiply_into(dp, s);

    Packed ds;
    pack_fragment<T>(dp, ds);
    this->template start_gradient<kScoreSide>(dq, ds, slots);
    await_product<0>(dq);
    pin(ds);
    this->release(slots, kScoreSide);
  }
};

}  // namespace fmha::cuda::sm90::backward
