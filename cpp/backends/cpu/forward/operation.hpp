// What the forward pass's kernels serve.
#pragma once

#include "forward/job.hpp"
#include "shared/served.hpp"

namespace fmha::cpu {

int32_t rate_forward(const fmha_kernel*, const fmha_problem*, const fmha_device_info*,
                     fmha_message*);
fmha_status launch_forward(const fmha_kernel*, const fmha_problem*, fmha_call*, fmha_message*);

// Only float32 operands hold an 8-bit number times its scale. One kernel takes every fp8 dtype.
template <fmha_dtype dtype, fmha_dtype operands>
constexpr auto kForwardDtypes = [] {
  auto d = attention_dtypes<fmha_attention_dtypes>(dtype);
  d.out = only(usual_out_dtype(dtype), sum_dtype(dtype));
  if (operands != FMHA_FLOAT32) return d;
  d.q_scale = d.k_scale = d.v_scale = kScaleDtypes;
  if (dtype == FMHA_FLOAT32) d.k |= only(FMHA_FLOAT16, FMHA_BFLOAT16);
  d.v = d.k |= kEightBit;
  if (is_fp8(dtype)) d.q = d.k = d.v = kFp8;
  return d;
}();

template <fmha_dtype dtype, fmha_dtype operands>
constexpr Operation kForward{
    .op = FMHA_OP_ATTENTION,
    .dtype = dtype,
    .dtypes = &kForwardDtypes<dtype, operands>,
    .head_dim = FMHA_MAX_HEAD_DIM,
    .head_dim_v = FMHA_MAX_HEAD_DIM,
    .features = kAttentionFeatures | FMHA_PAGED | FMHA_LSE |
                (operands == FMHA_FLOAT32 && !is_fp8(dtype) ? FMHA_NARROW_KV : 0) |
                (dtype != sum_dtype(dtype) ? FMHA_WIDE_OUT : 0),
    .rate = rate_forward,
    .launch = launch_forward,
};

}  // namespace fmha::cpu
