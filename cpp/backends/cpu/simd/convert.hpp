// Converts between vectors of the variant's arithmetic and elements of the float dtypes.
#pragma once

#include "fmha/half.hpp"
#include "simd/vector.hpp"

namespace fmha::cpu::FMHA_VARIANT {

enum class Float16 : uint16_t {};
enum class Bfloat16 : uint16_t {};

FMHA_INLINE Vec widen(const Real* from) { return load(from); }
FMHA_INLINE void narrow(Real* to, Vec value) { store(to, value); }

#if FMHA_ARITHMETIC_FP64
FMHA_INLINE Vec widen(const float* from) {
  return __builtin_convertvector(load<Lanes<float>>(from), Vec);
}

template <class Half>
FMHA_INLINE Vec widen(const Half* from) {
  Real lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) {
    const auto bits = uint16_t(from[i]);
    lanes[i] = std::is_same_v<Half, Float16> ? widen_float16(bits) : widen_bfloat16(bits);
  }
  return load(lanes);
}

FMHA_INLINE void narrow(float* to, Vec value) {
  store(to, __builtin_convertvector(value, Lanes<float>));
}

// Goes through a float32 that is rounded to odd, so that the second rounding is the only one that
// counts.
template <class Half>
FMHA_INLINE void narrow(Half* to, Vec value) {
  for (int i = 0; i < kLanes; ++i) {
    const float nearest = float(value[i]);
    uint32_t bits = __builtin_bit_cast(uint32_t, nearest);
    if (nearest != value[i])
      bits = (bits - (__builtin_fabs(nearest) > __builtin_fabs(value[i]))) | 1;
    const float odd = __builtin_bit_cast(float, bits);
    to[i] = Half{std::is_same_v<Half, Float16> ? narrow_to_float16(odd) : narrow_to_bfloat16(odd)};
  }
}
#else
// Only -inf becomes -inf: a finite bias must not come to hide its key.
FMHA_INLINE Vec widen(const double* from) {
  typedef double Doubles __attribute__((vector_size(sizeof(Vec))));
  const auto saturated = [](Doubles x) {
    return ((x < -kLargest) & (x != -kInfinity)) ? Doubles{} - kLargest : x;
  };
  const Doubles halves[] = {saturated(load<Doubles>(from)),
                            saturated(load<Doubles>(from + kLanes / 2))};
  Lanes<double> whole;
  std::memcpy(&whole, halves, sizeof whole);
  return __builtin_convertvector(whole, Vec);
}
FMHA_INLINE void narrow(double* to, Vec value) {
  for (int i = 0; i < kLanes; ++i) to[i] = value[i];
}

using Halves = Lanes<uint16_t>;
using Unsigned = Lanes<uint32_t>;

FMHA_INLINE Unsigned load_halves(const void* from) {
#if FMHA_VECTOR_BYTES == 64
  return Unsigned(_mm512_cvtepu16_epi32(load<__m256i>(from)));
#elif FMHA_VECTOR_BYTES == 32
  return Unsigned(_mm256_cvtepu16_epi32(load<__m128i>(from)));
#else
  return __builtin_convertvector(load<Halves>(from), Unsigned);
#endif
}

FMHA_INLINE Vec widen(const Bfloat16* from) { return Vec(load_halves(from) << 16); }

FMHA_INLINE Unsigned rounded_to_high_half(Vec number) {
  return Unsigned(number) + 0x7fff + (Unsigned(number) >> 16 & 1);
}

FMHA_INLINE void narrow(Bfloat16* to, Vec value) {
#if FMHA_ARITHMETIC_BF16
  store(to, _mm512_cvtneps_pbh(value));
#else
  const Unsigned bits = value == value ? rounded_to_high_half(value) : Unsigned(value) | 0x400000;
  store(to, __builtin_convertvector(bits >> 16, Halves));
#endif
}

FMHA_INLINE Vec widen(const Float16* from) {
#if FMHA_VECTOR_BYTES > 16
  return FMHA_X86(cvtph)(load<decltype(FMHA_JOIN(FMHA_X86_PREFIX, cvtps, _ph)(Vec{}, 0))>(from));
#elif FMHA_ISA_NEON
  return vcvt_f32_f16(load<float16x4_t>(from));
#else
  const Words bits = Words(load_halves(from)), size = bits & 0x7fff;
  const Words normal = (size << 13) + (112 << 23) + ((size >= 0x7c00) & 112 << 23);
  const Words subnormal = Words(__builtin_convertvector(size, Vec) * 0x1p-24f);
  return Vec(Unsigned(size < 0x400 ? subnormal : normal) | Unsigned(bits ^ size) << 16);
#endif
}

FMHA_INLINE void narrow(Float16* to, Vec value) {
#if FMHA_VECTOR_BYTES > 16
  store(to, FMHA_JOIN(FMHA_X86_PREFIX, cvtps, _ph)(value, _MM_FROUND_TO_NEAREST_INT));
#elif FMHA_ISA_NEON
  store(to, vcvt_f16_f32(value));
#else
  for (int i = 0; i < kLanes; ++i) to[i] = Float16{narrow_to_float16(value[i])};
#endif
}
#endif

// A finite value stays finite.
FMHA_INLINE Real saturate(double value) {
  if (__builtin_isinf(value)) return Real(value);
  return value > kLargest ? kLargest : value < -kLargest ? -kLargest : Real(value);
}

// Narrows consecutive vectors that hold no NaN.
template <class Element, int vectors>
FMHA_INLINE void narrow_numbers(Element* to, const Vec (&values)[vectors]) {
  FMHA_UNROLL for (int v = 0; v < vectors; ++v) narrow(to + v * kLanes, values[v]);
}

#if FMHA_ARITHMETIC_FP32 && FMHA_VECTOR_BYTES > 16
template <int... lane>
FMHA_INLINE auto high_halves(Unsigned a, Unsigned b, std::integer_sequence<int, lane...>) {
  typedef uint16_t Pairs __attribute__((vector_size(sizeof(Vec))));
  return __builtin_shufflevector(Pairs(a), Pairs(b), (2 * lane + 1)...);
}

template <int vectors>
  requires(vectors % 2 == 0)
FMHA_INLINE void narrow_numbers(Bfloat16* to, const Vec (&values)[vectors]) {
  FMHA_UNROLL for (int v = 0; v < vectors; v += 2) {
    store(to + v * kLanes,
          high_halves(rounded_to_high_half(values[v]), rounded_to_high_half(values[v + 1]),
                      std::make_integer_sequence<int, 2 * kLanes>{}));
  }
}
#endif

// False if any lane is NaN, whose bits exceed those of every number.
template <int vectors>
FMHA_INLINE bool all_within(const Vec (&values)[vectors], Real limit) {
  Words largest = Words(abs(values[0]));
  FMHA_UNROLL for (int v = 1; v < vectors; ++v) largest = greater(Words(abs(values[v])), largest);
  return !bits_of(largest > Words(splat(limit)));
}

template <class Element>
constexpr Real kLargestOf = std::numeric_limits<Element>::max();
template <>
inline constexpr Real kLargestOf<Float16> = 0x1.ffcp15;
template <>
inline constexpr Real kLargestOf<Bfloat16> = 0x1.fep127;

// Infinities and NaN stay as they are.
FMHA_INLINE Vec clamp_finite(Vec x, Real limit) {
  return abs(x) == kInfinity ? x : min(splat(limit), max(splat(-limit), x));
}

// Calls action.operator()<Element>() for one of the dtypes that the variant computes on.
template <class Action>
FMHA_INLINE void with_element(fmha_dtype dtype, Action&& action) {
  switch (dtype) {
#if FMHA_ARITHMETIC_FP32
    case FMHA_FLOAT16: return action.template operator()<Float16>();
#endif
#if !FMHA_ARITHMETIC_FP64
    case FMHA_BFLOAT16: return action.template operator()<Bfloat16>();
#endif
    case kRealDtype: return action.template operator()<Real>();
    default: __builtin_unreachable();
  }
}

// The same for any of kConvertibleFloats.
template <class Action>
FMHA_INLINE void with_any_element(fmha_dtype dtype, Action&& action) {
  switch (dtype) {
    case FMHA_FLOAT16: return action.template operator()<Float16>();
    case FMHA_BFLOAT16: return action.template operator()<Bfloat16>();
    case FMHA_FLOAT32: return action.template operator()<float>();
    case FMHA_FLOAT64: return action.template operator()<double>();
    default: __builtin_unreachable();
  }
}

// The same for any that is no wider than the variant's arithmetic.
template <class Action>
FMHA_INLINE void with_narrower_element(fmha_dtype dtype, Action&& action) {
  with_any_element(dtype, [&]<class Element>() FMHA_INLINE_LAMBDA {
    if constexpr (sizeof(Element) > sizeof(Real)) {
      __builtin_unreachable();
    } else {
      action.template operator()<Element>();
    }
  });
}

}  // namespace fmha::cpu::FMHA_VARIANT
