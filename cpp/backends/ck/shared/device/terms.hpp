// What turns a product of q and k into a score, for both passes. CK takes exponentials to base 2,
// so scores are in units of ln 2.
#pragma once

#include "fmha/half.hpp"
#include "shared/device/band.hpp"

namespace fmha::ck {

constexpr float kLog2E = 1.4426950408889634, kInfinity = __builtin_inff();

// CK multiplies a bias and an LSE by log2(e), and a finite one must stay finite.
__device__ __forceinline__ double saturate_logit(double logit) {
  constexpr double limit = 2.3e38;
  const double size = __builtin_fabs(logit);
  return size > limit && size < __builtin_inf() ? __builtin_copysign(limit, logit) : logit;
}

// Adds -slope * abs(p - j) to a score. A row outside the keys has one large term in all its scores,
// which would round their differences away. Only the LSE gets that term.
class Alibi {
 public:
  __device__ Alibi(const fmha_attention& a, const Band& band, int sequence, int head)
      : diagonal_(band.diagonal), last_key_(band.keys - 1) {
    const fmha_tensor& slopes = a.alibi_slopes;
    if (present(slopes)) slope_ = load_float(slopes, offset_of(slopes, sequence, head));
  }

  // Distances are taken from here.
  __device__ int nearest_key(int row) const { return max(min(row + diagonal_, last_key_), 0); }

  // The distance multiplies what the slope loses in its change of base, which float32 results show.
  template <fmha_dtype dtype>
  __device__ float added_to(float score, float distance) const {
    const float per_key = -slope_ * kLog2E;
    if constexpr (dtype == FMHA_FLOAT32)
      score = fmaf(float(-slope_ * M_LOG2E - per_key), fabsf(distance), score);
    return fmaf(per_key, fabsf(distance), score);
  }

  // What the true LSE has over that of the scores.
  __device__ double lse_shift(int row) const {
    return -double{slope_} * abs(row + diagonal_ - nearest_key(row));
  }

 private:
  float slope_ = 0;
  int diagonal_, last_key_;
};

// The absolute error of the quick form, near 2^-23, is too much for float32 results.
template <bool is_quick>
__device__ __forceinline__ float tanh_of(float x) {
  if constexpr (!is_quick) return tanhf(x);
  return fmaf(-2, __builtin_amdgcn_rcpf(__builtin_amdgcn_exp2f(2 * kLog2E * x) + 1), 1);
}

// Of one token of an 8-bit array, or 1 where its scales are no array.
__device__ __forceinline__ float scale_of(const fmha_tensor& scales, const Tokens& tokens, int head,
                                          int token = 0) {
  return present(scales) ? *token_in<float>(scales, tokens, head, token) : 1;
}

// -inf without sinks.
__device__ __forceinline__ float sink_of(const fmha_attention& a, int head) {
  return present(a.sinks) ? float(load_float(a.sinks, offset_of(a.sinks, head))) : -kInfinity;
}

}  // namespace fmha::ck
