// The kernel records that generate.py writes from the manifest, and the functions they name.
#pragma once

#include <span>

#include "isa.hpp"
#include "variant.hpp"

namespace fmha::cpu {

struct Instance {
  Isa isa;
  const Variant* variant;
  bool prefetch;
  int32_t rating;
};

inline const Instance& instance_of(const fmha_kernel* kernel) {
  return *static_cast<const Instance*>(kernel->instance);
}

inline Tile tile_of(const fmha_kernel* kernel) {
  return {kernel->tile[0], kernel->tile[1], kernel->tile[2]};
}

// Starting a team costs more than adding a thread to one.
inline int32_t workers_for(const fmha_call* call, double multiply_adds) {
  constexpr double kLeastForATeam = 2e6, kShare = 5e5;
  if (multiply_adds < kLeastForATeam) return 1;
  if (multiply_adds >= kShare * call->threads) return call->threads;
  return static_cast<int32_t>(multiply_adds / kShare);
}

constexpr uint32_t kAttentionFeatures =
    FMHA_BATCH_MODE | FMHA_GROUP_MODE | FMHA_EFF_LENS | FMHA_CAUSAL | FMHA_WINDOW | FMHA_MASK |
    FMHA_BIAS | FMHA_ALIBI | FMHA_SOFTCAP | FMHA_SINKS | FMHA_PAGED | FMHA_LSE;

constexpr fmha_dtypes kReadableFloats =
    only(FMHA_FLOAT16, FMHA_BFLOAT16, FMHA_FLOAT32, FMHA_FLOAT64);
constexpr fmha_dtypes kReadableMasks =
    only(FMHA_BOOL, FMHA_INT8, FMHA_INT16, FMHA_INT32, FMHA_INT64, FMHA_UINT8, FMHA_UINT16,
         FMHA_UINT32, FMHA_UINT64);

template <fmha_dtype kDtype>
constexpr fmha_attention_dtypes kAttentionDtypes{.q = only(kDtype),
                                                 .k = only(kDtype),
                                                 .v = only(kDtype),
                                                 .mask = kReadableMasks,
                                                 .bias = kReadableFloats,
                                                 .alibi_slopes = kReadableFloats,
                                                 .sinks = kReadableFloats,
                                                 .q_eff_lens = kIndexDtypes,
                                                 .kv_eff_lens = kIndexDtypes,
                                                 .seqstart_q = kIndexDtypes,
                                                 .seqstart_k = kIndexDtypes,
                                                 .page_table = kIndexDtypes,
                                                 .out = only(kDtype),
                                                 .lse = only(sum_dtype(kDtype))};

template <fmha_dtype kDtype>
constexpr fmha_matmul_dtypes kMatmulDtypes{
    .a = only(kDtype), .b = only(kDtype), .out = only(kDtype)};

std::span<const fmha_kernel> generated_kernels();

int32_t rate(const fmha_kernel*, const fmha_problem*, const fmha_device_info*, fmha_message*);
fmha_status launch_attention(const fmha_kernel*, const fmha_problem*, fmha_call*, fmha_message*);
fmha_status launch_matmul(const fmha_kernel*, const fmha_problem*, fmha_call*, fmha_message*);

}  // namespace fmha::cpu
