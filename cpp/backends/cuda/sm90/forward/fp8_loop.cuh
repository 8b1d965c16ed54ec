// A consumer warpgroup for fp8 q, k and v. Each step adds the last step's p v, and finds the next p.
//
// fp8 tensor cores keep only 14 bits of a sum, and an fp8 weight has little range. So each tile's
// weights are relative to its own maximum, and its product joins o by ordinary arithmetic.
#pragma once

#include "sm90/forward/epilogue.cuh"
#include "sm90/forward/logits.cuh"

namespace fmha::cuda::sm90::forward {

template <class L>
class Fp8Consumer {
 public:
  FMHA_DEVICE Fp8Consumer(const Params& params, typename L::Shared& shared, int warp)
      : params_(params), shared_(shared), warp_(warp), group_(warp / 4), turns_(group_), softmax_(1) {}

  FMHA_DEVICE void run() {
    for (bool has_weights = false;; has_weights = step_ & kVisible) {
      k_slot_ = cursor_.advance(), v_slot_ = cursor_.advance();
      shared_.ring.wait_until_filled(k_slot_);
      step_ = uniform(shared_.steps[k_slot_.slot][group_]);
      shared_.turned[v_slot_.slot / 2].wait(v_slot_.lap);
      float s[kScores];
      if (kTurns) turns_.wait();
      if (kStartsTogether && has_weights && (step_ & (kFirst | kVisible)) == kVisible) {
        add_values([&] { start_scores(s); if (kTurns) turns_.pass(); }, std::integral_constant<int, 1>());
        find_weights(s);
        continue;
      }
      if (kTurns && kStartsTogether) turns_.pass();
      if (has_weights) {
        add_values([] {}, std::integral_constant<int, 0>());
      } else {
        shared_.ring.release(v_slot_);
      }
      if (step_ & kFirst) {
        if (kTurns && !kStartsTogether) turns_.pass();
        if (jobs_begun_ > 0) finish_job();
        if (step_ & kStop) break;
        begin_job();
      }
      if (step_ & kVisible) {
        start_scores(s);
        if (kTurns && !kStartsTogether && !(step_ & kFirst)) turns_.pass();
        find_weights(s);
      } else {
        if (kTurns && !kStartsTogether && !(step_ & kFirst)) turns_.pass();
        release_keys();
      }
    }
    wait_for_stores();
  }

 private:
  using Softmax = OnlineSoftmax<BFloat16, ScoreForm::kProducts, false>;
  using Slot = Cursor<L::kSlots>;
  static constexpr int kScores = L::kKeys / 2;
  // p v comes in parts of 64 channels, of which the registers hold so many.
  static constexpr int kParts = L::kDv / 64, kHeldParts = L::kGroups > 2 ? 1 : 2;
  static constexpr bool kStartsTogether = L::kEarlyScores & 1, kTurns = L::kEarlyScores & 2;

  FMHA_DEVICE const Job& job() const { return shared_.jobs[(jobs_begun_ - 1) % kJobsKept]; }
  FMHA_DEVICE int warp_row() const { return job().first_row + warp_ * kWarpRows; }
  FMHA_DEVICE uint32_t tile(Slot at) const { return shared_address(shared_.tiles[at.slot]); }

  FMHA_DEVICE void begin_job() {
    shared_.q_filled[group_].wait(jobs_begun_++);
    softmax_ = Softmax(job().scale);
#pragma unroll
    for (float& x : o_) x = 0;
  }

  FMHA_DEVICE void finish_job() {
    float factors[2];
    close_softmax<L>(softmax_, params_, job(), warp_row(), factors);
    // A split's results get the scale that is a number when they are joined.
    const float scale = job().value_scale * (job().splits > 1 ? 1 : params_.problem.value_scale_f32);
    factors[0] *= scale, factors[1] *= scale;
    write_output<L>(o_, factors, params_, job(), warp_row(),
                    shared_address(shared_.staging[uniform(warp_)]));
  }

  FMHA_DEVICE void start_scores(float (&s)[kScores]) {
    const Operand<kGroupRows, Depth::kAlongChannels> q(shared_address(shared_.q[group_]));
    const Operand<L::kKeys, Depth::kAlongChannels> k(tile(k_slot_));
    start_product<Fp8, L::kD>(s, q, k, Sum::kOverwrite);
  }

  FMHA_DEVICE void release_keys() {
    shared_.ring.release(k_slot_);
    if (step_ & kLast) shared_.q_drained[group_].arrive_as_warp();
  }

  FMHA_DEVICE void find_weights(float (&s)[kScores]) {
    await_product<0>(s);
    release_keys();
    Logits<L>().template apply<false>(s, params_, job(), warp_row() + first_row(), step_);
    softmax_.exponentiate_by_tile(s, tile_factors_);
#pragma unroll
    for (int i = 0; i < kScores / 4; ++i) {
      const float* x = s + i / 2 * 8 + i % 2 * 2;
      p_[i] = pack_fp8(x[0], x[1], x[4], x[5]);
    }
    softmax_.rescale(o_);
  }

  // `after_start` is called once the last part has been started, and starts kMore products.
  template <int kMore>
  FMHA_DEVICE void add_values(auto after_start, std::integral_constant<int, kMore>) {
    float parts[kHeldParts][32];
    const auto start = [&](int part) {
      const Operand<64, Depth::kAlongChannels> v(tile(v_slot_) + part * 64 * kPanelRowBytes);
      start_product<Fp8, L::kKeys / 2>(parts[part % kHeldParts], p_, v, Sum::kOverwrite);
      if (part == kParts - 1) after_start();
    };
#pragma unroll
    for (int part = 0; part < kHeldParts; ++part) start(part);
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      auto& sums = parts[part % kHeldParts];
      part < kParts - 1 ? await_product<kHeldParts - 1 + kMore>(sums) : await_product<kMore>(sums);
      if (part == kParts - 1) pin(p_), shared_.ring.release(v_slot_);
#pragma unroll
      for (int i = 0; i < 32; ++i) o_[32 * part + i] += tile_factors_[row_of(i)] * sums[i];
      if (part + kHeldParts < kParts) start(part + kHeldParts);
    }
  }

  const Params& params_;
  typename L::Shared& shared_;
  const int warp_, group_;
  const Turns<(L::kEarlyScores & 2) ? L::kGroups : 1> turns_;
  Slot cursor_, k_slot_, v_slot_;
  uint32_t step_, jobs_begun_ = 0;
  Softmax softmax_;
  uint32_t p_[kScores / 4];
  float o_[L::kDv / 2], tile_factors_[2];
};

}  // namespace fmha::cuda::sm90::forward
