// Attention's scalar options, as a caller gives them.
#pragma once

#include <optional>

#include "layout.hpp"

namespace fmha::attention {

struct Options {
  std::optional<double> scale, softcap;
  std::optional<double> q_scale, k_scale, v_scale;  // unless they are operands
  std::optional<int64_t> window_left, window_right, max_seqlen_q;
  std::optional<int64_t> mask_block_rows, mask_block_keys;  // both or neither
  std::optional<int64_t> q_offset;  // for every sequence; one for each is an operand
  double dropout = 0;
  uint64_t seed = 0, seed_offset = 0;  // unless they are an operand
  bool has_seed = false;
  bool causal = false, top_left = false, return_lse = false, batch_invariant = false;
  fmha_dtype out_dtype = FMHA_ABSENT;
  Layout layout = Layout::bhsd;
};

}  // namespace fmha::attention
