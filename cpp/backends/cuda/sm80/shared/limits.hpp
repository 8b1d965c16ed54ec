#pragma once

#include <cstdlib>

#include "fmha/message.hpp"
#include "fmha/tensor.h"

namespace fmha::cuda::sm80 {

// In elements. `Tile::fill` finds a row with one 32-bit multiplication.
constexpr int64_t kLongestStride = (1 << 30) - 1;

inline int32_t accept_stride(const char* name, const fmha_tensor& t, fmha_message* why) {
  const long long stride = std::abs(t.stride[2]);
  if (stride <= kLongestStride) return 1;
  return FMHA_DECLINE(why, "the rows of %s lie %lld elements apart, more than 2^30 - 1", name,
                      stride);
}

}  // namespace fmha::cuda::sm80
