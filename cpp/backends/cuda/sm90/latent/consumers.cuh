// The two warpgroups that each hold half of the output's channels.
//
// The first finds the scores and the weights, and hands the weights on. The second may hold its
// product back until the next scores are started, so that it runs under their softmax. That frees
// its half of the buffer later, and so only pays where arithmetic is the limit.
#pragma once

#include "device/online_softmax.cuh"
#include "sm90/latent/layout.cuh"
#include "split_kv/store.cuh"

namespace fmha::cuda::sm90::latent {

template <class T, int kHalf>
class Consumer {
  using Softmax = OnlineSoftmax<T, ScoreForm::kProducts, false>;
  using Partial = PartialSoftmax<float>;
  using Weights = uint32_t[kKeys / 4];
  static constexpr int kOutputs = kHalfChannels / 2;

 public:
  static FMHA_DEVICE void run(const Params& params, Shared& shared) {
    Cursor<2> cursor;
    for (uint32_t number = 0;; ++number) {
      shared.q_filled.wait(number);
      const Work& work = shared.works[number % kJobsKept];
      if (work.splits == 0) return;
      Consumer(params, shared, work, cursor).do_job();
    }
  }

 private:
  FMHA_DEVICE Consumer(const Params& params, Shared& shared, const Work& work, Cursor<2>& cursor)
      : params_(params.shared),
        shared_(shared),
        work_(work),
        cursor_(cursor),
        copies_rows_(params.copies_rows),
        holds_back_(params.holds_back),
        softmax_(params_.problem.scale_f32) {}

  static FMHA_DEVICE int thread() { return threadIdx.x % kGroupThreads; }
  static FMHA_DEVICE int warp_row() { return thread() / 32 * kWarpRows; }

  FMHA_DEVICE void do_job() {
    const Keys keys = {uniform(tiled_keys(work_).begin), uniform(tiled_keys(work_).end)};
    const Keys unhidden{max(work_.seen_by_all.begin, work_.keys.begin), work_.seen_by_all.end};
    if (kHalf == 1 || keys.end == 0) shared_.q_drained.arrive_as_warp();
    fence_shared_for_copies();
    EarlierChains<kOutputs> earlier;
    in_chains<kChainTerms<T>>(
        keys.begin, keys.end,
        [&](int first, int last) {
#pragma unroll 1
          for (int key = first; key < last; key += kKeys) {
            kHalf == 0 ? lead(key, keys, unhidden) : follow();
          }
        },
        [&] { softmax_.set_aside(o_, earlier); }, [&] { softmax_.take_back(o_, earlier); });

    float4& terms = shared_.row_terms[thread()];
    if constexpr (kHalf == 0) {
      if (keys.end > 0) meet<2>(kWeightsTaken);
      terms = {softmax_.reference(0), softmax_.sum(0), softmax_.reference(1), softmax_.sum(1)};
    }
    meet<2>(kWeightsReady);
    const Partial totals[] = {{terms.x, terms.y}, {terms.z, terms.w}};
    meet<2>(kWeightsTaken);
    split_kv::swap_into_fours(o_);
    split_kv::store_rows<void, split_kv::InSwappedFours>(params_, work_, warp_row(),
                                                         kHalf * kHalfChannels, o_, totals);
  }

  FMHA_DEVICE void await_half(int half, Cursor<2> at) const {
    shared_.halves[half].wait_until_filled(at);
    if (copies_rows_) fence_shared_for_copies();
  }

  template <int kCount>
  FMHA_DEVICE void start_scores(float (&s)[kKeys / 2], int slot, int panel, Sum sum) const {
    using Panels = Operand<kRows, Depth::kAlongChannels>;
    start_product<T, kCount * kPanelChannels>(s, Panels(shared_address(shared_.q[panel])),
                                              Panels(shared_address(shared_.tiles[slot][panel])),
                                              sum);
  }

  FMHA_DEVICE void lead(int key, Keys keys, Keys unhidden) {
    const auto at = cursor_.advance();
    float s[kKeys / 2];
    await_half(0, at);
    start_scores<kHalfPanels>(s, at.slot, 0, Sum::kOverwrite);
    start_scores<1>(s, at.slot, kPanels - 1, Sum::kAdd);
    await_half(1, at);
    start_scores<kHalfPanels>(s, at.slot, kHalfPanels, Sum::kAdd);
    if (key > keys.begin) meet<2>(kWeightsTaken);
    await_product<0>(s);
    if (key + kKeys >= keys.end) shared_.q_drained.arrive_as_warp();

    if (key < unhidden.begin || key + kKeys > unhidden.end) [[unlikely]] {
      hide_outside(s, {visible_to(0), visible_to(1)}, key);
    }
    softmax_.follow(s);
    softmax_.rescale(o_);
    softmax_.exponentiate(s);
    Weights p;
    pack_fragment<T>(s, p);
    start_values(p, at);
#pragma unroll
    for (int i = 0; i < kKeys / 4; i += 4) {
      shared_.weights[i / 4][thread()] = {p[i], p[i + 1], p[i + 2], p[i + 3]};
    }
    shared_.row_terms[thread()] = softmax_.last_step();
    announce(kWeightsReady);
    await_values(p, at);
  }

  FMHA_DEVICE void follow() {
    const auto at = cursor_.advance();
    meet<2>(kWeightsReady);
    Weights p;
#pragma unroll
    for (int i = 0; i < kKeys / 4; i += 4) {
      const uint4 x = shared_.weights[i / 4][thread()];
      p[i] = x.x, p[i + 1] = x.y, p[i + 2] = x.z, p[i + 3] = x.w;
    }
    softmax_.repeat_step(shared_.row_terms[thread()]);
    softmax_.rescale(o_);
    await_half(1, at);
    pin(p);
    holds_back_ ? meet<2>(kWeightsTaken) : announce(kWeightsTaken);
    start_values(p, at);
    await_values(p, at);
  }

  FMHA_DEVICE void start_values(Weights& p, Cursor<2> at) {
    const Operand<kKeys, Depth::kDownRows> v(
        shared_address(shared_.tiles[at.slot][kHalf * kHalfPanels]));
    start_product<T, kKeys>(o_, p, v, Sum::kAdd);
  }

  FMHA_DEVICE void await_values(Weights& p, Cursor<2> at) {
    await_product<0>(o_);
    pin(p);
    shared_.halves[kHalf].release(at);
  }

  FMHA_DEVICE Keys visible_to(int row) const {
    const int index = work_.row(params_.partition, warp_row() + first_row() + 8 * row).index;
    const Keys keys = visible_keys(params_.problem, index + work_.diagonal, work_.keys.end);
    return {max(keys.begin, work_.keys.begin), keys.end};
  }

  const split_kv::Params& params_;
  Shared& shared_;
  const Work& work_;
  Cursor<2>& cursor_;
  const bool copies_rows_, holds_back_;
  Softmax softmax_;
  float o_[kOutputs] = {};
};

}  // namespace fmha::cuda::sm90::latent
