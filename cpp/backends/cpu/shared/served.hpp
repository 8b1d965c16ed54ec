// What both passes of attention serve.
#pragma once

#include "shared/instance.hpp"
#include "shared/summary.hpp"

namespace fmha::cpu {

constexpr uint32_t kAttentionFeatures =
    FMHA_BATCH_MODE | FMHA_GROUP_MODE | FMHA_EFF_LENS | FMHA_CAUSAL | FMHA_WINDOW | FMHA_MASK |
    FMHA_BIAS | FMHA_ALIBI | FMHA_SOFTCAP | FMHA_SINKS | FMHA_Q_OFFSET | FMHA_DROPOUT |
    FMHA_KEY_RANGES | FMHA_BATCH_INVARIANT | FMHA_MASK_BLOCK;

// Fills in the operands that the passes have in common.
template <class Dtypes>
constexpr Dtypes attention_dtypes(fmha_dtype dtype) {
  Dtypes d{};
  d.q = d.k = d.v = d.out = only(dtype);
  d.lse = only(sum_dtype(dtype));
  d.mask = kReadableMasks;
  d.bias = d.alibi_slopes = d.sinks = kConvertibleFloats;
  d.q_eff_lens = d.kv_eff_lens = d.seqstart_q = d.seqstart_k = d.page_table = d.q_offset =
      d.key_ranges = kIndexDtypes;
  return d;
}

}  // namespace fmha::cpu
