// What is left to do for a row once all its keys are in: ALiBi's far term, the sink, and the scales
// of dropout and of v. The kernel that has all the keys does it, or else the one that combines the
// splits.
#pragma once

#include "forward/job.hpp"
#include "shared/device/terms.hpp"

namespace fmha::ck::forward {

class Ending {
 public:
  __device__ Ending(const Job& job, fmha_dtype dtype, const Band& band, const Sequence& sequence,
                    int head, int token, double lse_of_scores)
      : dtype_(dtype), factor_(job.dropout.scale<float>()) {
    const fmha_attention& a = job.problem;
    if (is_fp8(dtype) && band.keys > 0)
      factor_ *= a.value_scale * scale_of(a.v_scale, sequence.keys, kv_head_of(a, head));
    const double lse = lse_of_scores + Alibi(a, band, sequence.number, head).lse_shift(token);
    const float sink = sink_of(a, head), lead = lse - sink;
    lse_ = lse;
    if (sink == -kInfinity) return;
    const float lesser = expf(-fabsf(lead));  // as a share of the greater
    factor_ *= (lead > 0 ? 1 : lesser) / (1 + lesser);
    lse_ = (lead > 0 ? lse_ : sink) + log1pf(lesser);
  }

  // Rounded weights can add up to more than 1, which must not take a mean of finite values to
  // infinity. Only float16 comes near its limit.
  __device__ float output(float mean) const {
    constexpr float kLargest = 65504;
    // The added term is too small to count, unless it brings back an infinity or a NaN.
    const float held = fmaf(mean, 0x1p-40f, __builtin_amdgcn_fmed3f(mean, -kLargest, kLargest));
    return (dtype_ == FMHA_FLOAT16 ? held : mean) * factor_;
  }

  __device__ void store_lse(const fmha_tensor& lse, const Tokens& queries, int head,
                            int token) const {
    if (present(lse)) *token_in<float>(lse, queries, head, token) = lse_;
  }

 private:
  fmha_dtype dtype_;  // of q
  float lse_, factor_;
};

}  // namespace fmha::ck::forward
