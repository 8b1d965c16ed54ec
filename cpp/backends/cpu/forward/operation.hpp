// What the forward pass's kernels serve.
#pragma once

#include "forward/job.hpp"
#include "shared/served.hpp"

namespace fmha::cpu {

fmha_status launch_forward(const fmha_kernel*, const fmha_problem*, fmha_call*, fmha_message*);

template <fmha_dtype dtype>
constexpr auto kForwardDtypes = attention_dtypes<fmha_attention_dtypes>(dtype);

template <fmha_dtype dtype>
constexpr Operation kForward{
    .op = FMHA_OP_ATTENTION,
    .dtype = dtype,
    .dtypes = &kForwardDtypes<dtype>,
    .head_dim = FMHA_MAX_HEAD_DIM,
    .head_dim_v = FMHA_MAX_HEAD_DIM,
    .features = kAttentionFeatures | FMHA_PAGED | FMHA_LSE,
    .launch = launch_forward,
};

}  // namespace fmha::cpu
