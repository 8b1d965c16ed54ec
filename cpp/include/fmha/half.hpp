// Scalar float16 and bfloat16 conversions on the host. Narrowing rounds to nearest even.
#pragma once

#include "fmha/tensor.hpp"

namespace fmha {

FMHA_INLINE float widen_bfloat16(uint16_t bits) {
  return __builtin_bit_cast(float, uint32_t{bits} << 16);
}

FMHA_INLINE uint16_t narrow_to_bfloat16(float value) {
  const auto bits = __builtin_bit_cast(uint32_t, value);
  if (value != value) return static_cast<uint16_t>(bits >> 16 | 0x40);
  return static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

FMHA_INLINE float widen_float16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fffu;
  uint32_t wide = (magnitude << 13) + (magnitude >= 0x7c00 ? 224u << 23 : 112u << 23);
  if (magnitude < 0x400) wide = __builtin_bit_cast(uint32_t, float(magnitude) * 0x1p-24f);
  return __builtin_bit_cast(float, wide | uint32_t{bits & 0x8000u} << 16);
}

FMHA_INLINE uint16_t narrow_to_float16(float value) {
  const auto bits = __builtin_bit_cast(uint32_t, value);
  const uint32_t sign = bits >> 16 & 0x8000, magnitude = bits & 0x7fffffff;
  if (magnitude > 0x7f800000) return static_cast<uint16_t>(sign | 0x7e00);
  if (magnitude >= 0x477ff000) return static_cast<uint16_t>(sign | 0x7c00);
  if (magnitude < 0x38800000) {
    // Floats near one half are spaced as float16's subnormals, so the addition does the rounding.
    const float sum = __builtin_bit_cast(float, magnitude) + 0.5f;
    return static_cast<uint16_t>(sign | (__builtin_bit_cast(uint32_t, sum) - 0x3f000000));
  }
  const uint32_t rounded = magnitude + 0xfff + (magnitude >> 13 & 1);
  return static_cast<uint16_t>(sign | (rounded - (112u << 23)) >> 13);
}

// One element of a host tensor of any float dtype.
FMHA_INLINE double load_float(const fmha_tensor& t, int64_t offset) {
  switch (t.dtype) {
    case FMHA_FLOAT16: return widen_float16(static_cast<const uint16_t*>(t.data)[offset]);
    case FMHA_BFLOAT16: return widen_bfloat16(static_cast<const uint16_t*>(t.data)[offset]);
    case FMHA_FLOAT32: return static_cast<const float*>(t.data)[offset];
    case FMHA_FLOAT64: return static_cast<const double*>(t.data)[offset];
    default: __builtin_unreachable();  // a kernel's record lists the dtypes that reach it
  }
}

}  // namespace fmha
