// A consumer warpgroup for fp8 q, k and v. Each step adds the last step's p v, and finds the next
// p.
//
// fp8 tensor cores cut each sum to about 13 bits, and an fp8 weight has little range. So each
// tile's weights are relative to its own maximum, and its product joins o by ordinary arithmetic.
// The weights are added up by a product with ones, whose roundings and cuts cancel most of p v's.
#pragma once

#include "sm90/forward/epilogue.cuh"
#include "sm90/forward/logits.cuh"

namespace fmha::cuda::sm90::forward {

template <class L>
class Fp8Consumer {
 public:
  FMHA_DEVICE Fp8Consumer(const Params& params, typename L::Shared& shared, int warp)
      : params_(params),
        shared_(shared),
        warp_(warp),
        group_(warp / 4),
        turns_(group_),
        softmax_(1) {}

  FMHA_DEVICE void run() {
    for (bool has_weights = false;;) {
      const Slot k_slot = cursor_.advance(), v_slot = cursor_.advance(), turned = turned_.advance();
      shared_.ring.wait_until_filled(k_slot);
      const uint32_t step = uniform(shared_.steps[k_slot.slot][group_]);
      shared_.turned[turned.slot].wait(turned.lap);
      turns_.wait();
      has_weights ? add_values(v_slot) : shared_.ring.release(v_slot);
      if (step & kFirst) [[unlikely]] {
        turns_.pass();
        if (jobs_begun_ > 0) finish_job();
        if (step & kStop) break;
        begin_job();
      }
      has_weights = step & kVisible;
      if (has_weights) [[likely]] {
        float s[kScores];
        start_scores(s, k_slot);
        if (!(step & kFirst)) turns_.pass();
        await_product<0>(s);
        shared_.ring.release(k_slot);
        if (step & (kEdge | kMasked | kLast)) [[unlikely]] {
          if (step & kLast) shared_.q_drained[group_].arrive_as_warp();
          Logits<L> logits;
          logits.ask_for_ranges(params_, job(), warp_, step);
          logits.template prepare<false>(softmax_, params_, job(), warp_row() + first_row(), step);
          logits.template apply<false>(s, params_, job(), warp_row() + first_row(), step);
        }
        find_weights(s);
      } else {
        if (!(step & kFirst)) turns_.pass();
        shared_.ring.release(k_slot);
        if (step & kLast) shared_.q_drained[group_].arrive_as_warp();
      }
    }
    wait_for_stores();
  }

 private:
  using Softmax = OnlineSoftmax<BFloat16, ScoreForm::kProducts, false>;
  using Slot = Cursor<L::kSlots>;
  static constexpr int kScores = L::kKeys / 2;
  // p v comes in parts of so many channels, of which the registers hold so many.
  static constexpr int kPart = L::kDv == 128 ? 128 : 64, kParts = L::kDv / kPart;
  static constexpr int kHeldParts = 128 / kPart;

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
    const float scale =
        job().value_scale * (job().splits > 1 ? 1 : params_.problem.value_scale_f32);
    factors[0] *= scale, factors[1] *= scale;
    write_output<L>(o_, factors, params_, job(), warp_row(),
                    shared_address(shared_.staging[uniform(warp_)]));
  }

  FMHA_DEVICE void start_scores(float (&s)[kScores], Slot k_slot) {
    const Operand<kGroupRows, Depth::kAlongChannels> q(shared_address(shared_.q[group_]));
    const Operand<L::kKeys, Depth::kAlongChannels> k(tile(k_slot));
    start_product<Fp8, L::kD>(s, q, k, Sum::kOverwrite);
  }

  FMHA_DEVICE void find_weights(float (&s)[kScores]) {
    const float2 tops = softmax_.tops_of(s);
    softmax_.follow_tile(tops, o_, tile_factors_);
    softmax_.exponentiate_by_tile(s, tops);
#pragma unroll
    for (int i = 0; i < kScores / 4; ++i) {
      const float* x = s + i / 2 * 8 + i % 2 * 2;
      p_[i] = pack_fp8(x[0], x[1], x[4], x[5]);
    }
  }

  FMHA_DEVICE void add_values(Slot v_slot) {
    float parts[kHeldParts][kPart / 2], weights[4];
    const auto start = [&](int part) {
      const Operand<kPart, Depth::kAlongChannels> v(tile(v_slot) + part * kPart * kPanelRowBytes);
      start_product<Fp8, L::kKeys / 2>(parts[part % kHeldParts], p_, v, Sum::kOverwrite);
    };
    const Operand<8, Depth::kAlongChannels> ones(shared_address(shared_.ones));
    start_product<Fp8, L::kKeys / 2>(weights, p_, ones, Sum::kOverwrite);
#pragma unroll
    for (int part = 0; part < kHeldParts; ++part) start(part);
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      auto& sums = parts[part % kHeldParts];
      part < kParts - 1 ? await_product<kHeldParts - 1>(sums) : await_product<0>(sums);
      if (part == 0) {
        pin(weights);  // each lane of a quad has the whole sum
        softmax_.add({tile_factors_[0] * weights[0] / 4, tile_factors_[1] * weights[2] / 4});
      }
      if (part == kParts - 1) pin(p_), shared_.ring.release(v_slot);
#pragma unroll
      for (int i = 0; i < kPart / 2; ++i)
        o_[kPart / 2 * part + i] += tile_factors_[row_of(i)] * sums[i];
      if (part + kHeldParts < kParts) start(part + kHeldParts);
    }
  }

  const Params& params_;
  typename L::Shared& shared_;
  const int warp_, group_;
  const Turns<L::kGroups == 3 ? 3 : 1> turns_;  // two warpgroups fall into step unaided
  Slot cursor_, turned_;
  uint32_t jobs_begun_ = 0;
  Softmax softmax_;
  uint32_t p_[kScores / 4];
  float o_[L::kDv / 2], tile_factors_[2];
};

}  // namespace fmha::cuda::sm90::forward
