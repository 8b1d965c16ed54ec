// Element types, conversions and the special-function unit.
#pragma once

#include <cfloat>
#include <type_traits>

#include "fmha/tensor.hpp"

#define FMHA_DEVICE __device__ __forceinline__

namespace fmha::cuda {

struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

constexpr float kInfinity = __builtin_huge_valf();
constexpr float kLog2E = 1.4426950408889634f;
constexpr float kLn2 = 0.6931471805599453f;
constexpr unsigned kAllLanes = 0xffffffff;

FMHA_DEVICE float widen(Float16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
FMHA_DEVICE float widen(BFloat16 x) { return __uint_as_float(uint32_t{x.bits} << 16); }
FMHA_DEVICE float widen(float x) { return x; }
FMHA_DEVICE double widen(double x) { return x; }

// The type in which elements of type T are summed.
template <class T>
using RealOf = decltype(widen(T{}));

// Two 16-bit elements, rounded to nearest even, with `low` at the lower address.
template <class T>
FMHA_DEVICE uint32_t pack(float low, float high) {
  uint32_t pair;
  if constexpr (std::is_same_v<T, Float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <class T, class Wide>
FMHA_DEVICE T narrow(Wide x) {
  if constexpr (sizeof(T) == 2) {
    return T{static_cast<uint16_t>(pack<T>(x, 0))};
  } else {
    return static_cast<T>(x);
  }
}

template <class T>
constexpr double kLargest = std::is_same_v<T, Float16>    ? 65504
                            : std::is_same_v<T, BFloat16> ? 0x1.fep127
                            : std::is_same_v<T, float>    ? FLT_MAX
                                                          : DBL_MAX;

// Rounds to odd, so that rounding the result to 16 bits is as good as rounding once.
FMHA_DEVICE float on_the_way_to_16_bits(double x) {
  const float cut = __double2float_rz(x);
  return __uint_as_float(__float_as_uint(cut) | (cut != x));
}
FMHA_DEVICE float on_the_way_to_16_bits(float x) { return x; }

template <class T, class Real>
FMHA_DEVICE T narrow_saturating(Real x, bool stays_finite) {
  if constexpr (sizeof(T) <= sizeof(Real)) {
    if (stays_finite) x = fmin(fmax(x, Real(-kLargest<T>)), Real(kLargest<T>));
  }
  if constexpr (sizeof(T) == 2) {
    return narrow<T>(on_the_way_to_16_bits(x));
  } else {
    return x;
  }
}

// Rounded weights can add up to more than 1, which must not take a mean of finite values to
// infinity. Only float16 comes near its limit.
template <class T>
constexpr bool kMeansCanOverflow = std::is_same_v<T, Float16>;

FMHA_DEVICE uint32_t pack_finite_float16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

template <class T>
FMHA_DEVICE uint32_t pack_means(float low, float high) {
  const bool saturates = kMeansCanOverflow<T> && isfinite(low + high);
  return saturates ? pack_finite_float16(low, high) : pack<T>(low, high);
}

template <class T, class Real>
FMHA_DEVICE T narrow_mean(Real x) {
  if constexpr (sizeof(T) == 2) return T{static_cast<uint16_t>(pack_means<T>(x, 0))};
  return narrow<T>(x);
}

// A finite value stays finite.
template <class Real, class T>
FMHA_DEVICE Real saturate_to(T x) {
  const Real rounded = static_cast<Real>(widen(x));
  if constexpr (sizeof(T) > sizeof(Real)) {
    // Clamping in double would take five times the code, for each score that a bias is added to.
    if (isfinite(x)) return fminf(fmaxf(rounded, -FLT_MAX), FLT_MAX);
  }
  return rounded;
}

// Calls `body` with an element of the type that a float dtype stands for.
template <class Body>
FMHA_DEVICE auto with_float_type(fmha_dtype dtype, Body body) {
  switch (dtype) {
    case FMHA_FLOAT16: return body(Float16{});
    case FMHA_BFLOAT16: return body(BFloat16{});
    case FMHA_FLOAT32: return body(float{});
    case FMHA_FLOAT64: return body(double{});
    default: __builtin_unreachable();  // a kernel's record lists the dtypes that reach it
  }
}

// The same, unless T already says which.
template <class T, class Body>
FMHA_DEVICE void with_known_type(fmha_dtype dtype, Body body) {
  if constexpr (std::is_void_v<T>) {
    with_float_type(dtype, body);
  } else {
    body(T{});
  }
}

// Calls `body` with the data of a tensor of any float dtype, as a pointer of that type.
template <class Body>
FMHA_DEVICE auto with_floats(const fmha_tensor& t, Body body) {
  return with_float_type(t.dtype, [&]<class T>(T) { return body(static_cast<const T*>(t.data)); });
}

template <class Real = float>
FMHA_DEVICE Real load_real(const fmha_tensor& t, int64_t offset) {
  return with_floats(t, [&](auto* data) { return saturate_to<Real>(data[offset]); });
}

FMHA_DEVICE void store_real(const fmha_tensor& t, int64_t offset, double x) {
  with_float_type(t.dtype, [&]<class T>(T) { static_cast<T*>(t.data)[offset] = narrow<T>(x); });
}

FMHA_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

FMHA_DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Its relative error is about 2^-17 on Hopper, and at most 2^-11 by the specification.
FMHA_DEVICE float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace fmha::cuda
