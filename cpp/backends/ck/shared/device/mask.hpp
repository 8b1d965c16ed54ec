// Causal masks and windows in CK's terms.
#pragma once

// clang-format off: CK's headers depend on this order.
#include "shared/device/ck_config.hpp"
#include <ck_tile/ops/fmha/block/block_masking.hpp>
#include <ck_tile/ops/fmha/block/block_position_encoding.hpp>
// clang-format on

#include "fmha/tensor.hpp"

namespace fmha::ck {

// Every kernel has it: an unbounded window costs one test a tile.
using Mask = ck_tile::SimplifiedGenericAttentionMask</*IsMasking=*/true>;

struct MaskArguments {
  int left, right;  // -1 if unbounded
  ck_tile::GenericAttentionMaskEnum alignment;
};

inline MaskArguments mask_arguments(const fmha_attention& a) {
  using enum ck_tile::GenericAttentionMaskEnum;
  int left = a.window_left == FMHA_UNBOUNDED ? -1 : a.window_left;
  const int right = a.window_right == FMHA_UNBOUNDED ? -1 : a.window_right;
  // Given a causal window, CK's ALiBi adds slope * j, which shifts the LSE and loses digits. A left
  // side that hides nothing keeps it to the distance from the diagonal.
  if (present(a.alibi_slopes) && left < 0) left = a.max_q_len + a.max_kv_len;
  return {left, right, a.top_left ? MASK_FROM_TOP_LEFT : MASK_FROM_BOTTOM_RIGHT};
}

}  // namespace fmha::ck
