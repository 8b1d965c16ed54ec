// Widens the elements of 8-bit arrays, which only the variants that compute in float32 read.
#pragma once

#include "fmha/eight_bit.hpp"
#include "simd/convert.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// widen_short leaves out a factor of this power of two, which a sum of many elements takes once.
template <class Element>
constexpr Real kShortfall = 1;

#if FMHA_ARITHMETIC_FP32
constexpr bool kReadsEightBits = true;

template <fmha_dtype dtype>
struct Fp8 {
  int8_t code;
};

FMHA_INLINE Vec widen(const int8_t* from) {
#if FMHA_VECTOR_BYTES == 64
  const auto numbers = Words(_mm512_cvtepi8_epi32(load<__m128i>(from)));
#elif FMHA_VECTOR_BYTES == 32
  const auto numbers = Words(_mm256_cvtepi8_epi32(_mm_set_epi64x(0, load<int64_t>(from))));
#else
  const auto numbers = __builtin_convertvector(load<Lanes<int8_t>>(from), Words);
#endif
  return __builtin_convertvector(numbers, Vec);
}

// Moved into the fields of a float16, the bits give the number over kShortfall.
template <fmha_dtype dtype, class Codes>
FMHA_INLINE Codes as_float16(Codes sign_extended) {
  const Codes bits = sign_extended << (10 - eight_bit_format(dtype).mantissa_bits);
  // The exponent's top bit holds a copy of the sign. Only a NaN's carry reaches it, and flips it.
  if constexpr (dtype == FMHA_E4M3FN) return bits ^ ((bits + 0x80) & 0x4000);
  if constexpr (dtype == FMHA_E4M3FNUZ) return (bits & 0xbf80) | Codes(bits == 0xc000);
  return bits;
}

template <fmha_dtype dtype>
constexpr Real kShortfall<Fp8<dtype>> = 1 << (15 - eight_bit_format(dtype).bias);

template <fmha_dtype dtype>
FMHA_INLINE void widen_short(const Fp8<dtype>* from, Vec (&to)[1]) {
#if FMHA_VECTOR_BYTES == 64
  const auto codes = Halves(_mm256_cvtepi8_epi16(load<__m128i>(from)));
#elif FMHA_VECTOR_BYTES == 32
  const auto codes = Halves(_mm_cvtepi8_epi16(_mm_set_epi64x(0, load<int64_t>(from))));
#else
  const auto codes = __builtin_convertvector(load<Lanes<int8_t>>(from), Halves);
#endif
  Float16 halves[kLanes];
  store(halves, as_float16<dtype>(codes));
  to[0] = widen(halves);
}

// Two vectors' codes fill one register, which halves the work on their bits.
template <fmha_dtype dtype>
FMHA_INLINE void widen_short(const Fp8<dtype>* from, Vec (&to)[2]) {
  typedef uint16_t Codes __attribute__((vector_size(sizeof(Vec))));
#if FMHA_VECTOR_BYTES == 64
  const auto bits = __m512i(as_float16<dtype>(Codes(_mm512_cvtepi8_epi16(load<__m256i>(from)))));
  to[0] = _mm512_cvtph_ps(_mm512_castsi512_si256(bits));
  to[1] = _mm512_cvtph_ps(_mm512_extracti64x4_epi64(bits, 1));
#elif FMHA_VECTOR_BYTES == 32
  const auto bits = __m256i(as_float16<dtype>(Codes(_mm256_cvtepi8_epi16(load<__m128i>(from)))));
  to[0] = _mm256_cvtph_ps(_mm256_castsi256_si128(bits));
  to[1] = _mm256_cvtph_ps(_mm256_extracti128_si256(bits, 1));
#else
  typedef int8_t Bytes __attribute__((vector_size(2 * kLanes)));
  Float16 halves[2 * kLanes];
  store(halves, as_float16<dtype>(__builtin_convertvector(load<Bytes>(from), Codes)));
  to[0] = widen(halves), to[1] = widen(halves + kLanes);
#endif
}

template <fmha_dtype dtype>
FMHA_INLINE Vec widen(const Fp8<dtype>* from) {
  Vec numbers[1];
  widen_short(from, numbers);
  return numbers[0] * kShortfall<Fp8<dtype>>;
}

// As with_element, for the dtypes that q, k and v may have.
template <class Action>
FMHA_INLINE void with_stored_element(fmha_dtype dtype, Action&& action) {
  switch (dtype) {
    case FMHA_INT8: return action.template operator()<int8_t>();
    case FMHA_E4M3FN: return action.template operator()<Fp8<FMHA_E4M3FN>>();
    case FMHA_E4M3FNUZ: return action.template operator()<Fp8<FMHA_E4M3FNUZ>>();
    case FMHA_E5M2: return action.template operator()<Fp8<FMHA_E5M2>>();
    default: return with_element(dtype, action);
  }
}
#else
constexpr bool kReadsEightBits = false;

template <class Action>
FMHA_INLINE void with_stored_element(fmha_dtype dtype, Action&& action) {
  with_element(dtype, action);
}
#endif

template <class Element, int vectors>
FMHA_INLINE void widen_short(const Element* from, Vec (&to)[vectors]) {
  FMHA_UNROLL for (int v = 0; v < vectors; ++v) to[v] = widen(from + v * kLanes);
}

template <class Element>
FMHA_INLINE Vec made_up(Vec short_sum) {
  return kShortfall<Element> == 1 ? short_sum : short_sum * kShortfall<Element>;
}

}  // namespace fmha::cpu::FMHA_VARIANT
