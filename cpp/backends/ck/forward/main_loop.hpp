// Our changes to CK's two main loops.
#pragma once

// clang-format off: CK's headers depend on this order.
#include "shared/device/mask.hpp"
#include <ck_tile/ops/fmha/pipeline/block_fmha_pipeline_qr_ks_vs.hpp>
#include <ck_tile/ops/fmha/pipeline/block_fmha_pipeline_qr_ks_vs_async.hpp>
// clang-format on

namespace fmha::ck::forward {

// Once head dims are padded, `qr` moves one element at a time. Rows that are known to be aligned
// get the wide loads and stores that its policy would use without padding.
template <typename Problem>
struct AlignedQr : ck_tile::BlockFmhaPipelineQRKSVS<Problem> {
  using Policy = typename ck_tile::BlockFmhaPipelineQRKSVS<Problem>::Policy;
  static constexpr int kAlignmentQ = Policy::template GetAlignmentQ<Problem>();
  static constexpr int kAlignmentK = Policy::template GetAlignmentK<Problem>();
  static constexpr int kAlignmentV = Policy::template GetAlignmentV<Problem>();
  static constexpr int kAlignmentO = Policy::template GetAlignmentO<Problem>();
};

// The matrix units of gfx90a flush subnormals, and so would lose every float16 weight below 2^-14.
// There the weights are raised for their product with v, and the result is lowered again.
#ifdef __gfx90a__
template <typename T>
constexpr float kWeightScale = std::is_same_v<T, ck_tile::fp16_t> ? 0x1p15f : 1;
#else
template <typename T>
constexpr float kWeightScale = 1;
#endif

// Either loop, with our functions for the LSE, the weights and the means.
template <typename Loop>
struct Adjusted : Loop {
  __device__ auto operator()(const auto& q, const auto& k, const auto& v, const auto& bias,
                             auto& dropped, auto& lse, Mask mask, auto alibi,
                             auto&&... rest) const {
    constexpr float kScale = kWeightScale<typename Loop::PDataType>;
    const ck_tile::identity same;
    const auto shift_lse = [alibi](float of_scores) { return true_lse(of_scores, alibi); };
    const auto raise = [](float weight) { return weight * kScale; };
    const auto lower = [](float mean) { return mean / kScale; };
    return Loop::operator()(q, same, k, same, v, same, bias, same, dropped, lse, shift_lse,
                            /*scores*/ same, raise, lower, mask, alibi, rest...);
  }
};

}  // namespace fmha::ck::forward
