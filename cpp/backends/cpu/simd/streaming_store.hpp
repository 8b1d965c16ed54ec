// Stores that bypass the cache, and so save reading the lines that they fill.
#pragma once

#include "simd/vector.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// NumPy aligns its arrays no further.
constexpr int kStreamAlignment = 16;

// An ordinary store where the processor has no such one.
template <class Element, int count>
FMHA_INLINE void store_streaming(Element* to, const Element (&values)[count]) {
#if defined(__SSE2__)
  if constexpr (sizeof values % kStreamAlignment == 0) {
    FMHA_UNROLL for (int i = 0; i < count; i += kStreamAlignment / sizeof(Element)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + i), load<__m128i>(values + i));
    }
    return;
  }
#endif
  std::memcpy(to, values, sizeof values);
}

// Orders them before the store that tells another thread that the work is done.
FMHA_INLINE void finish_streaming() {
#if defined(__SSE2__)
  _mm_sfence();
#endif
}

}  // namespace fmha::cpu::FMHA_VARIANT
