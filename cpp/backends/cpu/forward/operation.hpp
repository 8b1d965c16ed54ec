// What the forward pass's kernels serve.
#pragma once

#include "forward/job.hpp"
#include "shared/instance.hpp"

namespace fmha::cpu {

fmha_status launch_forward(const fmha_kernel*, const fmha_problem*, fmha_call*, fmha_message*);

template <fmha_dtype dtype>
constexpr fmha_attention_dtypes kForwardDtypes{
    .q = only(dtype),
    .k = only(dtype),
    .v = only(dtype),
    .mask = kReadableMasks,
    .bias = kConvertibleFloats,
    .alibi_slopes = kConvertibleFloats,
    .sinks = kConvertibleFloats,
    .q_eff_lens = kIndexDtypes,
    .kv_eff_lens = kIndexDtypes,
    .seqstart_q = kIndexDtypes,
    .seqstart_k = kIndexDtypes,
    .page_table = kIndexDtypes,
    .q_offset = kIndexDtypes,
    .out = only(dtype),
    .lse = only(sum_dtype(dtype)),
};

template <fmha_dtype dtype>
constexpr Operation kForward{
    .op = FMHA_OP_ATTENTION,
    .dtype = dtype,
    .dtypes = &kForwardDtypes<dtype>,
    .head_dim = FMHA_MAX_HEAD_DIM,
    .head_dim_v = FMHA_MAX_HEAD_DIM,
    .features = FMHA_BATCH_MODE | FMHA_GROUP_MODE | FMHA_EFF_LENS | FMHA_CAUSAL | FMHA_WINDOW |
                FMHA_MASK | FMHA_BIAS | FMHA_ALIBI | FMHA_SOFTCAP | FMHA_SINKS | FMHA_PAGED |
                FMHA_LSE | FMHA_Q_OFFSET,
    .launch = launch_forward,
};

}  // namespace fmha::cpu
