// A consumer warpgroup. Each step starts s = q k, and o += p v for the step before, and turns s
// into the next p while the tensor cores work.
#pragma once

#include "device/dropout.cuh"
#include "sm90/forward/bias.cuh"
#include "sm90/forward/epilogue.cuh"
#include "sm90/forward/exchange.cuh"
#include "sm90/forward/logits.cuh"

namespace fmha::cuda::sm90::forward {

// The compiler keeps products asynchronous only in straight code, so each kind of step has its own.
struct StepKind {
  bool scores = false;  // s = q k: some row sees some of this step's keys
  bool values = false;  // o += p v: the step before left weights
  // In the middle of a job, it bets that the maximum has not grown much. A bias can make scores
  // climb from tile to tile, so kernels that take one never do.
  bool steady = false;
  bool whole = false;  // it has no edge, which in a sparse function is worth code of its own
};

constexpr StepKind kIdle{};
constexpr StepKind kScoresOnly{.scores = true};
constexpr StepKind kValuesOnly{.values = true};
constexpr StepKind kScoresAndValues{.scores = true, .values = true};
constexpr StepKind kSteady{.scores = true, .values = true, .steady = true};
constexpr StepKind kWhole{.scores = true, .values = true, .steady = true, .whole = true};

template <class L>
class Consumer {
 public:
  FMHA_DEVICE Consumer(const Params& params, typename L::Shared& shared, int warp)
      : params_(params),
        shared_(shared),
        warp_(warp),
        group_(warp / 4),
        turns_(group_),
        softmax_(Logits<L>::scale(params.problem)) {}

  FMHA_DEVICE void run() {
    EarlierChains<L::kDv / 2> earlier;
    next_step();
    for (bool has_weights = false;;) {
      const uint32_t step = step_;
      factors_[0] = factors_[1] = 0;  // or they would hold registers throughout
      if (kClosesEarly && step & kFirst && jobs_begun_ > 0) close_job(job());
      if (step & kFirst) begin_job();
      if (step & kVisible) {
        has_weights ? run_step<kScoresAndValues>() : run_step<kScoresOnly>();
        if constexpr (L::kSparse && !L::kHasBias) {
          while (is_steady(step_)) step_& kEdge ? run_step<kSteady>() : run_step<kWhole>();
        } else if constexpr (!L::kHasBias) {
          while (is_steady(step_)) run_step<kSteady>();
        }
      } else {
        has_weights ? run_step<kValuesOnly>() : run_step<kIdle>();
      }
      if (step & kStop) break;
      has_weights = step & kVisible;
      // At the top of the loop, this would be in the way of every job's first step.
      if (step_ & (kTakeBack | kSetAside)) [[unlikely]] {
        if (step_ & kTakeBack) softmax_.take_back(o_, earlier);
        if (step_ & kSetAside) softmax_.set_aside(o_, earlier);
      }
    }
    wait_for_stores();
  }

 private:
  using T = typename L::T;
  using Softmax = OnlineSoftmax<T, Logits<L>::kForm, L::kDropout>;
  using Slot = Cursor<L::kSlots>;
  static constexpr int kScores = L::kKeys / 2;
  // A job is best closed under the next one's first product. But that takes a copy of the code in
  // each kind of step, and float16's longer copies are slower than one ahead of them all.
  static constexpr bool kClosesEarly = kMeansCanOverflow<T> && L::kBlocks == 1;

  static FMHA_DEVICE bool is_steady(uint32_t step) {
    constexpr uint32_t kBent = L::kOptions == Options::kAlibi ? kDiagonal : 0;
    return (step & (kFirst | kVisible | kTakeBack | kSetAside | kBent)) == kVisible;
  }

  FMHA_DEVICE const Job& job() const { return shared_.jobs[(jobs_begun_ - 1) % kJobsKept]; }
  FMHA_DEVICE const Job& previous_job() const {
    return shared_.jobs[(jobs_begun_ - 2) % kJobsKept];
  }
  FMHA_DEVICE int warp_row(const Job& job) const { return job.first_row + warp_ * kWarpRows; }
  FMHA_DEVICE int thread_row() const { return warp_row(job()) + first_row(); }
  FMHA_DEVICE uint32_t tile(Slot at) const { return shared_address(shared_.tiles[at.slot]); }

  // `uniform` stops the address being worked out ahead of the loop, where it would be spilled.
  FMHA_DEVICE uint32_t staging() const { return shared_address(shared_.staging[uniform(warp_)]); }

  FMHA_DEVICE void next_step() {
    k_slot_ = cursor_.advance();
    shared_.ring.wait_until_filled(k_slot_);
    step_ = uniform(shared_.steps[k_slot_.slot][group_]);
  }

  FMHA_DEVICE void begin_job() {
    const uint32_t number = jobs_begun_++;
    if (step_ & kStop) return;
    logits_.begin_job(params_, job(), thread_row());
    shared_.q_filled[group_].wait(number);
    if constexpr (L::kQInRegisters) {
      const uint32_t rows =
          shared_address(shared_.q[group_]) + warp_ % 4 * kWarpRows * kPanelRowBytes;
      load_operand<L::kD>(q_, rows, kGroupRows * kPanelRowBytes);
    }
  }

  FMHA_DEVICE void close_job(const Job& job) {
    close_softmax<L>(softmax_, params_, job, warp_row(job), factors_);
    if constexpr (L::kDropout) {
      for (float& factor : factors_) factor *= dropout_scale<float>(params_.problem);
    }
  }

  template <StepKind kKind>
  FMHA_DEVICE void run_step() {
    const uint32_t step = kKind.whole ? step_ & ~kEdge : step_;
    const bool first = !kKind.steady && step & kFirst;
    // A pair's only job ends at the stop.
    const bool ends_job = first && jobs_begun_ > 1 && (L::kBlocks == 1 || !kKind.scores);
    const Slot v_slot = cursor_.advance();
    float s[kScores];

    if (kKind.scores) logits_.ask_for_ranges(params_, job(), warp_, step);
    if constexpr (!L::kByEngine) {
      shared_.ring.wait_until_filled(v_slot);
      fence_shared_for_copies();
    }
    turns_.wait();
    if (kKind.scores) start_scores(s);
    if constexpr (L::kByEngine) shared_.ring.wait_until_filled(v_slot);
    if (kKind.values) start_values(v_slot);
    turns_.pass();

    if (!kClosesEarly && ends_job) close_job(previous_job());
    if (first) softmax_ = Softmax(Logits<L>::scale(params_.problem));

    const bool bet = kKind.steady && softmax_.has_references();
    if (kKind.scores) {
      logits_.template prepare<kKind.steady>(softmax_, params_, job(), thread_row(), step);
      if constexpr (L::kDropout) draw(step);
      await_product<kKind.values ? 1 : 0>(s);  // p v may go on
    }
    shared_.ring.release(k_slot_);
    const bool frees_q =
        L::kQInRegisters ? first && (kKind.scores || !(step & kStop)) : step & kLast;
    if (frees_q && (kEveryLaneArrives || elect())) shared_.q_drained[group_].arrive();

    if constexpr (L::kCopiesBias) take_bias<kKind>(s);
    if (kKind.scores) {
      if constexpr (L::kBlocks > 1) complete_products<L>(s, shared_, warp_, exchanges_++);
      logits_.template apply<kKind.steady>(s, params_, job(), thread_row(), step);
      if (!bet) softmax_.follow(s);
      find_weights<kKind>(s, v_slot, bet, first);
    } else {
      await_values<kKind>(v_slot);
    }

    if (ends_job) {
      write_output<L>(o_, factors_, params_, previous_job(), warp_row(previous_job()), staging());
    }
    o_is_stale_ = first && kKind.scores;
    if (first && !kKind.scores) {
#pragma unroll
      for (int i = 0; i < L::kDv / 2; ++i) o_[i] = 0;
    }
    if (kKind.scores ? L::kEarlyScores == 0 : !(step & kStop)) next_step();
  }

  FMHA_DEVICE void start_scores(float (&s)[kScores]) {
    const Operand<L::kKeys, Depth::kAlongChannels, L::kDepth> k(tile(k_slot_));
    if constexpr (L::kQInRegisters) {
      start_product<T, L::kD>(s, q_, k, Sum::kOverwrite);
    } else {
      const Operand<kGroupRows, Depth::kAlongChannels, L::kDepth> q(
          shared_address(shared_.q[group_]));
      start_product<T, L::kD>(s, q, k, Sum::kOverwrite);
    }
  }

  FMHA_DEVICE void start_values(Slot v_slot) {
    const Operand<L::kKeys, Depth::kDownRows> v(tile(v_slot));
    start_product<T, L::kKeys>(o_, p_, v, o_is_stale_ ? Sum::kOverwrite : Sum::kAdd);
  }

  template <StepKind kKind>
  FMHA_DEVICE void await_values(Slot v_slot) {
    if (kKind.values) {
      await_product<0>(o_);
      pin(p_);
    }
    shared_.ring.release(v_slot);
  }

  template <StepKind kKind>
  FMHA_DEVICE void take_bias(float (&s)[kScores]) {
    const auto at = bias_cursor_.advance();
    shared_.bias_ring.wait_until_filled(at);
    if (kKind.scores)
      scale_and_add_bias<T>(s, params_, shared_address(shared_.bias[at.slot][group_]));
    shared_.bias_ring.release(at);
  }

  FMHA_DEVICE void draw(uint32_t step) {
    const int key = (step >> kTileShift) * L::kKeys + first_column();
    kept_ = {params_.problem, {job().sequence, job().head, thread_row(), key}};
    pin(kept_.words);
  }

  FMHA_DEVICE void pack_weights(float (&weights)[kScores]) {
    if constexpr (L::kDropout) kept_.drop(weights);
    pack_fragment<T>(weights, p_);
  }

  // p is in use until its product ends, so the first weights wait in spare registers. With `bet`
  // nobody has looked for the maximum, and the step is done again if the weights grow too large.
  template <StepKind kKind>
  FMHA_DEVICE void find_weights(float (&s)[kScores], Slot v_slot, bool bet, bool first) {
    constexpr int kEarly = L::kEarlyScores;
    float weights[kScores], sums[2];
    softmax_.template weigh<0, kEarly>(s, weights, sums);
    // The compiler would put the wait above these exponentials, but for a vote and a branch.
    const bool winning = kEarly == 0 || Softmax::within_headroom(sums);
    if (kEarly > 0) next_step();
    await_values<kKind>(v_slot);
    softmax_.template weigh<kEarly, kScores>(s, weights, sums);
    pack_weights(weights);

    if (bet && winning && Softmax::within_headroom(sums)) return softmax_.add(sums);
    if (bet) {
      softmax_.follow(s, 0);  // or many weights just within the headroom would lose every bet
      softmax_.template weigh<0, kScores>(s, weights, sums);
      pack_weights(weights);
    }
    softmax_.add(sums);
    if (!first) softmax_.rescale(o_);
  }

  const Params& params_;
  typename L::Shared& shared_;
  const int warp_, group_;
  const Turns<L::kGroups> turns_;
  Slot cursor_, k_slot_;
  Cursor<kBiasSlots> bias_cursor_;
  uint32_t step_, jobs_begun_ = 0, exchanges_ = 0;
  bool o_is_stale_ = false;  // the next product overwrites it
  Logits<L> logits_;
  Softmax softmax_;
  Kept<InFragment, kScores> kept_;
  uint32_t q_[L::kD / 4], p_[kScores / 2];
  float o_[L::kDv / 2], factors_[2];
};

}  // namespace fmha::cuda::sm90::forward
