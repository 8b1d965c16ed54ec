// Small questions about tensors, for host and GPU code alike.
#pragma once

#include "fmha/dtype.hpp"
#include "fmha/problem.h"

namespace fmha {

FMHA_INLINE bool present(const fmha_tensor& t) { return t.dtype != FMHA_ABSENT; }

FMHA_INLINE int64_t offset_of(const fmha_tensor& t, int64_t i0, int64_t i1 = 0, int64_t i2 = 0,
                              int64_t i3 = 0) {
  return i0 * t.stride[0] + i1 * t.stride[1] + i2 * t.stride[2] + i3 * t.stride[3];
}

FMHA_INLINE int64_t clamp_to(int64_t value, int64_t low, int64_t high) {
  return value < low ? low : value > high ? high : value;
}

FMHA_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
FMHA_INLINE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace fmha
