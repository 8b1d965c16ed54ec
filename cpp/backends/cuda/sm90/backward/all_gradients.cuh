// The consumers that make dq, dk and dv in one sweep of five products.
//
// Scores are transposed, so the weights and their gradients feed dv and dk from registers. Only
// for dq do the gradients go through shared memory, where each warpgroup reads the other's too.
//
// A warp's accesses to shared memory queue behind the products that it has started. So each is made
// before them, or where the warp would wait for them anyway.
#pragma once

#include "sm90/backward/consumer.cuh"

namespace fmha::cuda::sm90::backward {

template <class L>
class AllGradients : Consumer<L> {
  using Base = Consumer<L>;
  using Base::group_, Base::params_, Base::shared_, Base::taken_, Base::warp_;
  using typename Base::Packed, typename Base::Scores, typename Base::Slots, typename Base::T;
  // Of dq's 64 x 128 or 128 x 64 elements, each warpgroup takes 64 x 64.
  static constexpr int kHalves = L::kStep / kGroupRows;
  static_assert(L::kStep * L::kD == 2 * kGroupRows * kPanelChannels && L::kD == L::kDv);
  // Where nothing comes between, a product starts from the terms that would be added to it.
  static constexpr bool kStartsFromOffsets = !L::kVariant.options;
  static constexpr bool kStartsFromDeltas = kStartsFromOffsets && !L::kVariant.dropout;
  static constexpr bool kKeepsOwn = L::kD == 64 && !L::kVariant.options;  // in registers

 public:
  using Base::Base;

  FMHA_DEVICE void run() {
    this->take_jobs([&] {
#pragma unroll
      for (int i = 0; i < L::kD / 2; ++i) dk_[i] = dv_[i] = 0;
      this->await_own(kScoreSide);
      if (const int steps = this->steps()) {
        if constexpr (kKeepsOwn) load_own();
        await_step(taken_);
#pragma unroll 1
        for (int left = steps - 1; left >= 0; --left, ++taken_)
          take_step(this->ends_job(left, flags_));
      } else {
        this->release_own(kValueSide);
        this->release_own(kScoreSide);
      }
      deliver_own<kScoreSide>(dk_);
      deliver_own<kValueSide>(dv_);
    });
  }

 private:
  static FMHA_DEVICE Slots slots_of(uint32_t step) {
    static_assert(L::kSlots == 4);
    return {{{step % 2 * 2 + 1, step / 2 % 2}, {step % 2 * 2, step / 2 % 2}}};
  }

  FMHA_DEVICE void await_step(uint32_t step) {
    this->await(slots_of(step), kValueSide);
    this->await(slots_of(step), kScoreSide);
    flags_ = this->step(step).flags;
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      shown_[half] = this->shown_in(this->step(step), half * kGroupRows);
    }
  }

  FMHA_DEVICE void load_own() {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const uint32_t rows = shared_.own_tile(Side(side)) + this->warp_offset() * kPanelRowBytes;
      load_operand<L::kD>(own_[side], rows, 0);
    }
  }

  FMHA_DEVICE void take_step(bool is_last) {
    const Slots slots = slots_of(taken_);
    const uint32_t flags = flags_;
    Packed kept, ds;
    Scores s, dp;
    start_from_terms(s, dp, 0);
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const int first = half * kGroupRows;
      if (half == 0) turns_.wait();
      start_scores<kScoreSide, kStartsFromOffsets>(s, first);
      start_scores<kValueSide, kStartsFromDeltas>(dp, first);
      if (half == 0) turns_.pass();
      find_gradients(s, dp, first, flags & kEdge, kept, ds);
      if constexpr (L::kMakesDq) {
        stage_packed(ds, shared_address(shared_.exchange.ds[taken_ % 2][half]) +
                             this->warp_offset() * kPanelRowBytes);
      }
      if (half < kHalves - 1) {
        start_from_terms(s, dp, first + kGroupRows);
      } else {
        if constexpr (L::kMakesDq) fence_shared_for_copies(), hand_over(shared_.exchange_filled);
        if (is_last) this->release_own(kValueSide);
      }
      this->template start_gradient<kValueSide>(dv_, kept, slots, first);
      this->template start_gradient<kScoreSide>(dk_, ds, slots, first);
    }

    Scores dq;
    if constexpr (L::kMakesDq) start_dq(dq), await_channel();
    if (!is_last) await_step(taken_ + 1);
    await_product<L::kMakesDq>(dk_);
    pin(dv_), pin(kept), pin(ds);
    this->release(slots, kValueSide);
    this->release(slots, kScoreSide);
    if constexpr (L::kMakesDq) await_product<0>(dq);
    if (is_last) this->release_own(kScoreSide);
    if constexpr (L::kMakesDq) deliver_dq(dq, flags);
  }

  // These three are for the 64 of the step's rows from `first` on.
  FMHA_DEVICE void start_from_terms(Scores& s, Scores& dp, int first) const {
    const Slots slots = slots_of(taken_);
    if (kStartsFromOffsets) this->offsets(slots, first).read(s, params_.score_per_offset), pin(s);
    if (kStartsFromDeltas) this->deltas(slots, first).read(dp, -1), pin(dp);
  }

  template <Side kSide, bool kAdds>
  FMHA_DEVICE void start_scores(Scores& scores, int first) {
    constexpr Sum kSum = kAdds ? Sum::kAdd : Sum::kOverwrite;
    const Slots slots = slots_of(taken_);
    if constexpr (kKeepsOwn) {
      const auto rows = this->template streamed<Depth::kAlongChannels>(slots, kSide, first);
      start_product<T, L::kD>(scores, own_[kSide], rows, kSum);
    } else {
      Base::template start_scores<kSide>(scores, slots, first, kSum);
    }
  }

  FMHA_DEVICE void find_gradients(Scores& s, Scores& dp, int first, bool has_edge, Packed& kept,
                                  Packed& ds) const {
    const Slots slots = slots_of(taken_);
    auto weights = this->weights_of(this->step(taken_), shown_[first / kGroupRows], first);
    weights.pin();
    const auto await_factors = [&] {
      await_product<0>(dp);
      if (!kStartsFromDeltas) weights.find_factors(dp, this->deltas(slots, first));
    };
    await_product<1>(s);
    if (first > 0) pin(kept), pin(ds);
    if constexpr (kStartsFromOffsets) {
      weights.find(s, dp, [](int) { return -0.f; });
      weights.hide(s, has_edge);
      await_factors();
    } else {
      await_factors();
      weights.find(s, dp, this->offsets(slots, first));
      weights.hide(s, has_edge);
    }
    multiply_into(dp, s);
    pack_fragment<T>(dp, ds);
    weights.template pack_kept<T>(s, kept);
    weights.store_dbias(params_.pass, dp);
  }

  FMHA_DEVICE void start_dq(Scores& dq) {
    using Keys = Operand<L::kOwnTokens, Depth::kDownRows>;
    const int half = kHalves > 1 ? group_ : 0, panel = group_ - half;
    const Keys ds(shared_address(shared_.exchange.ds[taken_ % 2][half]));
    const Keys k(shared_.own_tile(kScoreSide) + panel * L::kOwnTokens * kPanelRowBytes);
    shared_.exchange_filled.wait(taken_);
    start_product<T, L::kOwnTokens>(dq, ds, k, Sum::kOverwrite);
  }

  // Each delivery waits for its channel, fills this warp's part of the buffer, and ends.
  FMHA_DEVICE void await_channel() { shared_.channels[delivered_ % 2].ready.wait(delivered_ / 2); }
  FMHA_DEVICE auto& buffer() const { return shared_.exchange.deliveries[delivered_ % 2][warp_]; }
  FMHA_DEVICE void end_delivery() { hand_over(shared_.channels[delivered_++ % 2].filled); }

  template <int N>
  FMHA_DEVICE void stage_result(float (&sums)[N], float factor) {
    scale_rows(sums, {factor, factor});
#pragma unroll
    for (int panel = 0; panel < N / kScores; ++panel) {
      stage_panel<pack<T>>(sums, panel, shared_address(buffer()) + panel * kStagedPanelBytes);
    }
  }

  FMHA_DEVICE void deliver_dq(Scores& dq, uint32_t flags) {
    if (flags & kEndsDq) [[unlikely]] {
      if (flags & kEarlierDq) add_earlier_dq(dq);
      stage_result(dq, this->problem().scale_f32);
    } else {
      write_fragment(dq, buffer());
    }
    end_delivery();
  }

  // The courier has fetched it, so each thread can discard a thread's worth in global memory.
  FMHA_DEVICE void add_earlier_dq(Scores& dq) const {
    join_fragment(dq, buffer(), [](float a, float b) { return a + b; });
    const int64_t warp = int64_t{this->step(taken_).place} * kConsumerWarps + warp_;
    discard_line(static_cast<Scores*>(params_.pass.dq_relay.sums) + 32 * warp + lane());
    __syncwarp();
  }

  template <Side kSide>
  FMHA_DEVICE void deliver_own(float (&sums)[L::kD / 2]) {
    if (!this->template join_parts<kSide>(sums)) return;
    await_channel();
    stage_result(sums, this->template factor<kSide>());
    end_delivery();
  }

  const Turns<2> turns_{int(group_)};
  uint32_t delivered_ = 0;
  uint32_t flags_ = 0;       // of the step that was awaited last
  uint32_t shown_[kHalves];  // likewise
  uint32_t own_[2][L::kD / 4];
  float dk_[L::kD / 2], dv_[L::kDv / 2];
};

}  // namespace fmha::cuda::sm90::backward
