// A variant is the kernel source compiled for one instruction set and one kind of arithmetic, which
// a generated file names in macros.
//
// The linker keeps one copy of an inline function, and might take it from a wider instruction set.
// So all that a variant compiles lies in the namespace FMHA_VARIANT, or is FMHA_INLINE.
#pragma once

#include <cstdint>
#include <limits>

#include "fmha/tensor.hpp"

#if FMHA_ISA_AVX512 || FMHA_ISA_AVX512BF16 || FMHA_ISA_AMX
#define FMHA_VECTOR_BYTES 64
#define FMHA_X86_PREFIX _mm512_
#elif FMHA_ISA_AVX2
#define FMHA_VECTOR_BYTES 32
#define FMHA_X86_PREFIX _mm256_
#else
#define FMHA_VECTOR_BYTES 16
#if defined(__SSE2__)
#define FMHA_X86_PREFIX _mm_
#endif
#endif

#if FMHA_VECTOR_BYTES > 16
// GCC 12 takes the deliberately undefined vectors in its own header for mistakes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif FMHA_ISA_NEON
#include <arm_neon.h>
#endif

#define FMHA_PASTE(a, b, c) a##b##c
#define FMHA_JOIN(a, b, c) FMHA_PASTE(a, b, c)
#if FMHA_ARITHMETIC_FP64
#define FMHA_X86(name) FMHA_JOIN(FMHA_X86_PREFIX, name, _pd)
#define FMHA_NEON(name) name##_f64
#else
#define FMHA_X86(name) FMHA_JOIN(FMHA_X86_PREFIX, name, _ps)
#define FMHA_NEON(name) name##_f32
#endif

// For loops over arrays of vectors, which stay in registers only when unrolled.
#define FMHA_UNROLL _Pragma("GCC unroll 32")
#define FMHA_INLINE_LAMBDA __attribute__((always_inline))
#define FMHA_NOINLINE __attribute__((noinline)) inline

namespace fmha::cpu::FMHA_VARIANT {

#if FMHA_ARITHMETIC_FP64
using Real = double;
using Word = int64_t;
constexpr fmha_dtype kRealDtype = FMHA_FLOAT64;
#else
using Real = float;
using Word = int32_t;
constexpr fmha_dtype kRealDtype = FMHA_FLOAT32;
#endif

constexpr int kLanes = FMHA_VECTOR_BYTES / sizeof(Real);
#if FMHA_VECTOR_BYTES == 64 || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif
constexpr int kCacheLine = 64;
constexpr Real kLargest = std::numeric_limits<Real>::max();
constexpr Real kInfinity = std::numeric_limits<Real>::infinity();

// In place of the standard library's, which lie outside the namespace.
template <class T>
FMHA_INLINE constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}
template <class T>
FMHA_INLINE constexpr T greater(T a, T b) {
  return a > b ? a : b;
}

// Calls action.operator()<count>() for a count from 1 to `most` known only at run time.
template <int most, class Action>
FMHA_INLINE void with_constant(int count, Action&& action) {
  if constexpr (most > 1) {
    if (count < most) return with_constant<most - 1>(count, action);
  }
  action.template operator()<most>();
}

}  // namespace fmha::cpu::FMHA_VARIANT
