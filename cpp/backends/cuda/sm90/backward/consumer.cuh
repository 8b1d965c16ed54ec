// What the consumer warps of every Method do alike: follow the loader through jobs and steps.
#pragma once

#include "gradients/store.cuh"
#include "sm90/backward/layout.cuh"

namespace fmha::cuda::sm90::backward {

template <class L>
class Consumer {
 public:
  FMHA_DEVICE Consumer(const Params& params, typename L::Shared& shared, unsigned warp)
      : params_(params), shared_(shared), warp_(warp), group_(warp / 4) {}

 protected:
  using T = typename L::T;
  using Slot = Cursor<L::kSlots>;
  using Places = std::conditional_t<L::kOwn == Tokens::kKeys, InTransposedFragment, InFragment>;
  using TileWeights = Weights<Fast, Places, kScores, L::kVariant>;
  using Scores = float[kScores];
  using Packed = uint32_t[kScores / 2];

  // A step's tiles, by Side.
  struct Slots {
    Slot at[2];
  };

  FMHA_DEVICE const Problem& problem() const { return params_.pass.problem; }
  FMHA_DEVICE const Job& job() const { return shared_.jobs[job_number_ % kJobsKept]; }

  // The first of this warp's own tokens, in the job's tile and in the sequence.
  FMHA_DEVICE int warp_offset() const { return warp_ * kWarpRows % L::kOwnTokens; }
  FMHA_DEVICE int warp_token() const { return job().first + warp_offset(); }

  // The own tile of the score side may still be on its way when `take_job` is called. With its test
  // at the top, this loop would seem divergent to the compiler, at the cost of many registers.
  template <class TakeJob>
  FMHA_DEVICE void take_jobs(TakeJob take_job) {
    await_own(kValueSide);
    if (!job().exists) return;
    do {
      take_job();
      ++job_number_;
      await_own(kValueSide);
    } while (job().exists);
  }
  // Or more, where the loader seeks them.
  FMHA_DEVICE int steps() const { return job().end - job().begin; }
  static FMHA_DEVICE bool ends_job(int& left, uint32_t flags) {
    if (L::kSeeksSteps && uniform(flags) & kEndsJob) left = 0;
    return left == 0;
  }
  FMHA_DEVICE void await_own(Side side) { shared_.own_filled[side].wait(job_number_); }
  FMHA_DEVICE void release_own(Side side) { shared_.own_drained[side].arrive_as_warp(); }

  FMHA_DEVICE Slots next_slots() {
    const Slot first = cursor_.advance();
    return {cursor_.advance(), first};
  }
  FMHA_DEVICE void await(const Slots& slots, Side side) {
    shared_.ring.wait_until_filled(slots.at[side]);
  }
  FMHA_DEVICE void release(const Slots& slots, Side side) { shared_.ring.release(slots.at[side]); }

  // There once the value side's tile has come.
  FMHA_DEVICE const Step& step(uint32_t number) const { return shared_.steps[number % kStepsKept]; }

  // Of a step's 64 streamed tokens from `first` on.
  template <Depth kDepth>
  FMHA_DEVICE auto streamed(const Slots& slots, Side side, int first = 0) const {
    return Operand<L::kStep, kDepth>(shared_address(shared_.tiles[slots.at[side].slot]) +
                                     first * kPanelRowBytes);
  }
  FMHA_DEVICE ColumnTerms offsets(const Slots& slots, int first = 0) const {
    return {shared_.terms[slots.at[kScoreSide].slot / 2] + first};
  }
  FMHA_DEVICE ColumnTerms deltas(const Slots& slots, int first = 0) const {
    return offsets(slots, L::kStep + first);
  }

  // These are for a step's 64 streamed tokens from `first` on.
  FMHA_DEVICE Corner corner_of(const Step& step, int first) const {
    const int own = warp_token() + first_row(), other = step.first + first + first_column();
    if constexpr (L::kOwn == Tokens::kKeys) return {job().sequence.number, step.head, other, own};
    return {job().sequence.number, step.head, own, other};
  }
  FMHA_DEVICE uint32_t shown_in(const Step& step, int first = 0) const {
    if (!L::kVariant.sparse || !(step.flags & kEdge)) return ~0u;
    const Corner at = corner_of(step, first);
    return shown_scores<Places, kScores>(problem(), params_.sweep.roster.chart, job().sequence,
                                         at.head, at.row, at.key);
  }
  FMHA_DEVICE TileWeights weights_of(const Step& step, uint32_t shown, int first = 0) const {
    const Corner at = corner_of(step, first);
    TileWeights weights(problem(), job().sequence, at.head, at.row, at.key);
    if (L::kVariant.sparse) weights.show_only(shown);
    return weights;
  }

  // Starts s on the score side, and dp on the value side.
  template <Side kSide>
  FMHA_DEVICE void start_scores(Scores& scores, const Slots& slots, int first = 0,
                                Sum sum = Sum::kOverwrite) const {
    const int offset = group_ * kGroupRows % L::kOwnTokens * kPanelRowBytes;
    start_product<T, L::channels(kSide)>(
        scores, Operand<L::kOwnTokens, Depth::kAlongChannels>(shared_.own_tile(kSide) + offset),
        streamed<Depth::kAlongChannels>(slots, kSide, first), sum);
  }

  // Starts to add to the gradient of the own tile on this side.
  template <Side kSide>
  FMHA_DEVICE void start_gradient(float (&sums)[L::channels(kSide) / 2], Packed& left,
                                  const Slots& slots, int first = 0) const {
    start_product<T, kGroupRows>(sums, left, streamed<Depth::kDownRows>(slots, kSide, first),
                                 Sum::kAdd);
  }

  template <Side kSide>
  FMHA_DEVICE const fmha_tensor& gradient() const {
    const Pass& pass = params_.pass;
    return L::kOwn == Tokens::kQueries ? pass.dq : kSide == kScoreSide ? pass.dk : pass.dv;
  }
  template <Side kSide>
  FMHA_DEVICE float factor() const {
    return kSide == kScoreSide ? problem().scale_f32 : factor_after_packing<T>(problem());
  }

  // True if the gradient is wanted, and `sums` is now all of it.
  template <Side kSide>
  FMHA_DEVICE bool join_parts(float (&sums)[L::channels(kSide) / 2]) const {
    constexpr int kPlaceSize = L::kOwnTokens * (L::kD + (L::kOwn == Tokens::kKeys) * L::kDv);
    const int offset = warp_offset() * L::channels(kSide) + kSide * L::kOwnTokens * L::kD;
    return present(gradient<kSide>()) &&
           gradients::join_parts(sums, params_.sweep, job(), kPlaceSize, offset, 2 * warp_ + kSide);
  }

  template <Side kSide>
  FMHA_DEVICE void finish(float (&sums)[L::channels(kSide) / 2]) const {
    if (!join_parts<kSide>(sums)) return;
    store_fragment<T>(
        sums, factor<kSide>(),
        {gradient<kSide>(), job().sequence.stored(L::kOwn), job().head, warp_token(), 0});
  }

  const Params& params_;
  typename L::Shared& shared_;
  const unsigned warp_, group_;
  uint32_t taken_ = 0;  // steps, in all jobs

 private:
  Slot cursor_;
  uint32_t job_number_ = 0;
};

// After every lane's accesses to what the barrier guards.
FMHA_DEVICE void hand_over(Barrier& barrier) {
  __syncwarp();
  barrier.arrive_as_warp();
}

}  // namespace fmha::cuda::sm90::backward
