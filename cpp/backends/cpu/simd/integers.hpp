// The integer operations that a random mask needs.
#pragma once

#include "simd/vector.hpp"

namespace fmha::cpu::FMHA_VARIANT {

typedef uint64_t Longs __attribute__((vector_size(sizeof(Vec))));
typedef uint8_t Bytes __attribute__((vector_size(sizeof(Vec))));
constexpr int kLongLanes = sizeof(Vec) / sizeof(uint64_t);

// The whole product of each lane's low half. Compilers would multiply the high halves too.
FMHA_INLINE Longs multiply_low_halves(Longs a, uint32_t b) {
#ifdef FMHA_X86_PREFIX
  using Register = decltype(FMHA_JOIN(FMHA_X86_PREFIX, set1, _epi32)(0));
  return Longs(FMHA_JOIN(FMHA_X86_PREFIX, mul, _epu32)(Register(a), Register(Longs{} + b)));
#elif FMHA_ISA_NEON
  return Longs(vmull_n_u32(vmovn_u64(uint64x2_t(a)), b));
#else
  return (a & 0xffffffff) * b;
#endif
}

// One byte for each lane.
FMHA_INLINE Words widen_bytes(const uint8_t* from) {
#if FMHA_VECTOR_BYTES == 64 && !FMHA_ARITHMETIC_FP64
  return Words(_mm512_cvtepu8_epi32(load<__m128i>(from)));
#elif FMHA_VECTOR_BYTES == 32 && !FMHA_ARITHMETIC_FP64
  return Words(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(from))));
#else
  return __builtin_convertvector(load<Lanes<uint8_t> >(from), Words);
#endif
}

}  // namespace fmha::cpu::FMHA_VARIANT
