// Spares a task the keys that a padding mask hides at either end, which it would fetch and pack.
#pragma once

#include <cstring>

#include "shared/task.hpp"

namespace fmha::cpu {

// Only for a contiguous row of bytes that all of a sequence's rows and heads share.
inline KeyRange trim_to_mask(const fmha_attention& a, int64_t sequence, KeyRange keys) {
  const fmha_tensor& mask = a.mask;
  if (!present(mask) || element_size(mask.dtype) != 1 || a.mask_block.keys != 1) return keys;
  if (mask.stride[1] != 0 || mask.stride[2] != 0 || mask.stride[3] != 1) return keys;
  const char* const row = static_cast<const char*>(mask.data) + offset_of(mask, sequence);
  constexpr char kHidden[16] = {};
  constexpr int64_t kRun = sizeof kHidden;
  auto [begin, end] = keys;
  while (end - begin >= kRun && std::memcmp(row + end - kRun, kHidden, kRun) == 0) end -= kRun;
  while (begin < end && row[end - 1] == 0) --end;
  while (end - begin >= kRun && std::memcmp(row + begin, kHidden, kRun) == 0) begin += kRun;
  return {begin, end};
}

}  // namespace fmha::cpu
