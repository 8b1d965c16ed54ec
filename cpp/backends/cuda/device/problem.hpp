// An attention problem as GPU functions receive it, in a `__grid_constant__` parameter.
#pragma once

#include "fmha/lengths.hpp"

namespace fmha::cuda {

struct Problem : fmha_attention {
  float scale_f32, softcap_f32, scale_over_softcap;
  int32_t heads_per_kv_head;
  int32_t adds_terms;  // a bias or ALiBi

  // Rows of `out` that belong to no sequence.
  FMHA_INLINE bool may_have_padding() const {
    return present(seqstart_q) || present(q_eff_lens) || max_q_len != q.shape[2];
  }
};

}  // namespace fmha::cuda
