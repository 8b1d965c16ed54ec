// The vector layer: one register of the variant's arithmetic, and the few operations on it that
// the compiler's generic vectors lack or do slowly.
#pragma once

#include <cstring>
#include <utility>

#include "simd/variant.hpp"

namespace fmha::cpu::FMHA_VARIANT {

template <class Element>
struct VectorOf {
  typedef Element type __attribute__((vector_size(kLanes * sizeof(Element))));
};
template <class Element>
using Lanes = typename VectorOf<Element>::type;
using Vec = Lanes<Real>;
using Words = Lanes<Word>;
using EachLane = std::make_integer_sequence<int, kLanes>;

template <class V = Vec>
FMHA_INLINE V load(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
FMHA_INLINE void store(void* to, V value) {
  std::memcpy(to, &value, sizeof value);
}

template <int... lane>
FMHA_INLINE Vec splat(Real value, std::integer_sequence<int, lane...>) {
  return Vec{((void)lane, value)...};
}
FMHA_INLINE Vec splat(Real value) { return splat(value, EachLane{}); }

template <int... lane>
FMHA_INLINE Words lane_numbers(std::integer_sequence<int, lane...>) {
  return Words{lane...};
}
FMHA_INLINE Words lane_numbers() { return lane_numbers(EachLane{}); }

FMHA_INLINE Vec fma(Vec a, Vec b, Vec c) {
#if FMHA_VECTOR_BYTES > 16
  return FMHA_X86(fmadd)(a, b, c);
#elif FMHA_ISA_NEON
  return FMHA_NEON(vfmaq)(c, a, b);
#else
  return a * b + c;
#endif
}

// What c does to the product in a b + c.
enum class Addend { cancels, is_smaller };

// a b + c, without first rounding the product even where fma() would.
template <Addend addend>
FMHA_INLINE Vec precise_fma(Vec a, Vec b, Vec c) {
#if FMHA_VECTOR_BYTES > 16 || FMHA_ISA_NEON
  return fma(a, b, c);
#else
  constexpr Word kUpperHalf = -(Word{1} << (std::numeric_limits<Real>::digits + 1) / 2);
  const Vec upper_a = Vec(Words(a) & kUpperHalf), upper_b = Vec(Words(b) & kUpperHalf);
  const Vec exact = upper_a * upper_b, rest = (a - upper_a) * upper_b + a * (b - upper_b);
  if constexpr (addend == Addend::cancels) return (exact + c) + rest;
  // An infinity cannot be split, and a product that overflows must not cancel an infinite c.
  const Vec sum = exact + (c + rest);
  return sum == sum ? sum : c - c == 0 ? a * b + c : c;
#endif
}

// Both give `b` where either is NaN.
#ifdef FMHA_X86_PREFIX
FMHA_INLINE Vec max(Vec a, Vec b) { return FMHA_X86(max)(a, b); }
FMHA_INLINE Vec min(Vec a, Vec b) { return FMHA_X86(min)(a, b); }
#else
FMHA_INLINE Vec max(Vec a, Vec b) { return a > b ? a : b; }
FMHA_INLINE Vec min(Vec a, Vec b) { return a < b ? a : b; }
#endif

FMHA_INLINE Vec abs(Vec a) { return Vec(Words(a) & ~Words(splat(-0.0))); }

// Bit i is set where lane i of a comparison holds.
FMHA_INLINE uint32_t bits_of(Words holds) {
#if FMHA_VECTOR_BYTES == 64 && FMHA_ARITHMETIC_FP64
  return _mm512_movepi64_mask(__m512i(holds));
#elif FMHA_VECTOR_BYTES == 64
  return _mm512_movepi32_mask(__m512i(holds));
#elif defined(FMHA_X86_PREFIX)
  return FMHA_X86(movemask)(Vec(holds));
#else
  uint32_t bits = 0;
  FMHA_UNROLL for (int i = 0; i < kLanes; ++i) bits |= holds[i] & 1u << i;
  return bits;
#endif
}

// Bit i is set where byte i of 64 is not zero.
FMHA_INLINE uint64_t nonzero_bytes(const void* bytes) {
#if FMHA_VECTOR_BYTES == 64
  const __m512i value = _mm512_loadu_si512(bytes);
  return _mm512_test_epi8_mask(value, value);
#else
  uint64_t bits = 0;
#if defined(__SSE2__)
  FMHA_UNROLL for (int i = 0; i < 64; i += 16) {
    const auto value = load<__m128i>(static_cast<const char*>(bytes) + i);
    bits |= uint64_t(_mm_movemask_epi8(_mm_cmpeq_epi8(value, __m128i{})) ^ 0xffff) << i;
  }
#else
  for (int i = 0; i < 64; ++i) bits |= uint64_t{static_cast<const char*>(bytes)[i] != 0} << i;
#endif
  return bits;
#endif
}

}  // namespace fmha::cpu::FMHA_VARIANT
