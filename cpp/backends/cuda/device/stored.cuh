// Reads the elements of q, k, v and caches, 8-bit ones included, by their dtype at run time.
#pragma once

#include "device/numeric.cuh"
#include "fmha/eight_bit.hpp"

namespace fmha::cuda {

template <fmha_dtype kDtype>
struct Byte {
  static constexpr fmha_dtype dtype = kDtype;
  uint8_t code;
};
using Fp8 = Byte<FMHA_E4M3FN>;

template <class Body>
FMHA_DEVICE auto with_byte_type(fmha_dtype dtype, Body body) {
  switch (dtype) {
    case FMHA_INT8: return body(Byte<FMHA_INT8>{});
    case FMHA_E4M3FN: return body(Byte<FMHA_E4M3FN>{});
    case FMHA_E4M3FNUZ: return body(Byte<FMHA_E4M3FNUZ>{});
    case FMHA_E5M2: return body(Byte<FMHA_E5M2>{});
    default: __builtin_unreachable();
  }
}

template <class Body>
FMHA_DEVICE auto with_stored_type(fmha_dtype dtype, Body body) {
  return is_eight_bit(dtype) ? with_byte_type(dtype, body) : with_float_type(dtype, body);
}

// Bytes 0 and 2 of a word, and bytes 1 and 3, each as a pair of float16. Every code is exact there.
struct WidenedBytes {
  uint32_t even, odd;
};

// Moved into the fields of a float16, the bits give the number times a power of two.
template <fmha_dtype kDtype>
FMHA_DEVICE uint32_t widen_odd_e4m3(uint32_t x) {
  constexpr uint32_t kSigns = 0x80008000, kOne = 0x04000400;
  constexpr uint32_t kFactor = (30 - eight_bit_format(kDtype).bias) * kOne;
  const uint32_t size = x & 0x7f007f00;
  uint32_t is_nan = kDtype == FMHA_E4M3FN ? size + 0x01000100 : x & ~(size + 0x7f007f00), wide;
  asm("prmt.b32 %0, %0, 0, 0xbb99;" : "+r"(is_nan));  // spreads each half's top bit
  asm("mul.f16x2 %0, %1, %2;" : "=r"(wide) : "r"(size >> 1 | x & kSigns | is_nan), "r"(kFactor));
  return wide;
}

template <fmha_dtype kDtype>
FMHA_DEVICE WidenedBytes widen_bytes(uint32_t x) {
  WidenedBytes wide;
  if constexpr (kDtype == FMHA_INT8) {
    // From 1024 on, a float16's last place is 1. This is 1024 + 128, and also flips the sign bit.
    constexpr uint32_t kAnchor = 0x64806480, kEven = 0x00ff00ff;
    const auto widen_even = [](uint32_t y) {
      asm("lop3.b32 %0, %0, %1, %2, 0x6a;\nsub.f16x2 %0, %0, %2;"
          : "+r"(y)
          : "n"(kEven), "r"(kAnchor));
      return y;
    };
    wide = {widen_even(x), widen_even(x >> 8)};
  } else if constexpr (kDtype == FMHA_E5M2) {
    wide = {__byte_perm(x, 0, 0x2404), x & 0xff00ff00};
#if __CUDA_ARCH__ >= 890
  } else if constexpr (kDtype == FMHA_E4M3FN) {
    asm("{\n.reg .b16 even, odd;\nmov.b32 {even, odd}, %2;\n"
        "cvt.rn.f16x2.e4m3x2 %0, even;\ncvt.rn.f16x2.e4m3x2 %1, odd;\n}"
        : "=r"(wide.even), "=r"(wide.odd)
        : "r"(__byte_perm(x, 0, 0x3120)));
#endif
  } else {
    wide = {widen_odd_e4m3<kDtype>(x << 8), widen_odd_e4m3<kDtype>(x)};
  }
  return wide;
}

template <fmha_dtype kDtype>
FMHA_DEVICE float widen(Byte<kDtype> x) {
  return widen(Float16{static_cast<uint16_t>(widen_bytes<kDtype>(x.code).even)});
}

#if __CUDA_ARCH__ >= 890
// Rounded to nearest even, with the first at the lowest address.
FMHA_DEVICE uint32_t pack_fp8(float a, float b, float c, float d) {
  uint32_t four;
  asm("{\n.reg .b16 low, high;\ncvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\n"
      "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;\nmov.b32 %0, {low, high};\n}"
      : "=r"(four)
      : "f"(a), "f"(b), "f"(c), "f"(d));
  return four;
}
#endif

// Neighbouring elements that come in whole accesses of up to 16 bytes.
template <class T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Run {
  T at[N];
};

template <class T, class Real, int N>
FMHA_DEVICE void load_run(const void* data, int64_t offset, Real (&to)[N]) {
  const auto run = *reinterpret_cast<const Run<T, N>*>(static_cast<const T*>(data) + offset);
#pragma unroll
  for (int i = 0; i < N; ++i) to[i] = widen(run.at[i]);
}

// 1 if the array has no scales, or a number, which the core has folded into another.
FMHA_DEVICE float scale_at(const fmha_tensor& scales, int64_t offset) {
  return present(scales) ? static_cast<const float*>(scales.data)[offset] : 1;
}

}  // namespace fmha::cuda
