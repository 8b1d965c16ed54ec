#pragma once

#include <cstdint>

namespace fmha::cuda::sm80 {

// In elements. `Tile::fill` finds a row with one 32-bit multiplication.
constexpr int64_t kLongestStride = (1 << 30) - 1;

}  // namespace fmha::cuda::sm80
