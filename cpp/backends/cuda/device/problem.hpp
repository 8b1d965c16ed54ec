// An attention problem as GPU functions receive it, in a `__grid_constant__` parameter.
#pragma once

#include "device/divisor.hpp"
#include "fmha/dropout.hpp"
#include "fmha/lengths.hpp"

namespace fmha::cuda {

// The two kinds of token.
enum class Tokens { kQueries, kKeys };

// A softcap multiplies the error of the hardware's tanh, which past this would exceed a float16
// weight's rounding.
constexpr float kWidestFastCap = 50;

struct Problem : fmha_attention {
  float scale_f32, scale_log2e, softcap_f32, scale_over_softcap;
  float value_scale_f32;
  int32_t heads_per_kv_head, kv_element_bytes;
  Divisor page_size;
  int32_t adds_terms;  // a bias or ALiBi
  float dropout_scale_f32;
  double dropout_scale;
  Dropout dropout;
  int32_t ranges;       // in a row of `key_ranges`, or 0
  int32_t range_pairs;  // that hold those, and at least 1
  // The mask is of one kind or the other. With ranges or blocks the problem is sparse, and gets a
  // chart: see sparse/chart.hpp.
  bool has_dense_mask, has_blocks, is_sparse;
  Divisor block_rows, block_keys;

  FMHA_INLINE const fmha_tensor& tensor(Tokens t) const { return t == Tokens::kKeys ? k : q; }
  FMHA_INLINE const fmha_tensor& starts(Tokens t) const {
    return t == Tokens::kKeys ? seqstart_k : seqstart_q;
  }
  FMHA_INLINE int64_t longest(Tokens t) const {
    return t == Tokens::kKeys ? max_kv_len : max_q_len;
  }
  FMHA_INLINE Span span(Tokens t, int64_t sequence) const {
    return t == Tokens::kKeys ? key_span(*this, sequence) : query_span(*this, sequence);
  }

  // Tokens that belong to no sequence.
  FMHA_INLINE bool may_have_padding(Tokens t) const {
    return present(starts(t)) || present(t == Tokens::kKeys ? kv_eff_lens : q_eff_lens) ||
           longest(t) != tensor(t).shape[2];
  }
};

}  // namespace fmha::cuda
