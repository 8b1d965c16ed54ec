// A thread's rounding, subnormal and trap settings.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace fmha {

// Kernels round to nearest, flush subnormals (which are slow) and never trap.
#if defined(__x86_64__)
using FloatMode = uint32_t;
constexpr FloatMode kernel_float_mode = 0x9fc0;
inline FloatMode float_mode() { return _mm_getcsr(); }
inline void set_float_mode(FloatMode mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
using FloatMode = uint64_t;
constexpr FloatMode kernel_float_mode = 1 << 24;
inline FloatMode float_mode() {
  FloatMode mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(FloatMode mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
using FloatMode = int;
constexpr FloatMode kernel_float_mode = FE_TONEAREST;
inline FloatMode float_mode() { return std::fegetround(); }
inline void set_float_mode(FloatMode mode) { std::fesetround(mode); }
#endif

class ScopedFloatMode {
 public:
  explicit ScopedFloatMode(FloatMode mode) { set_float_mode(mode); }
  ScopedFloatMode(const ScopedFloatMode&) = delete;
  ~ScopedFloatMode() { set_float_mode(previous_); }

 private:
  FloatMode previous_ = float_mode();
};

}  // namespace fmha
