// Stores that bypass the cache, and so save reading the lines that they fill.
#pragma once

#include "simd/convert.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// NumPy aligns its arrays no further.
constexpr int kStreamAlignment = 16;

#if defined(__SSE2__)
template <class Element>
constexpr bool kCanStream = kLanes * sizeof(Element) >= kStreamAlignment;

template <class Element>
FMHA_INLINE void narrow_streaming(Element* to, Vec value) {
  constexpr int kPerStore = kStreamAlignment / sizeof(Element);
  Element lanes[kLanes];
  narrow(lanes, value);
  FMHA_UNROLL for (int i = 0; i < kLanes; i += kPerStore) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + i), load<__m128i>(lanes + i));
  }
}

// Orders them before the stores that tell another thread that the work is done.
FMHA_INLINE void finish_streaming() { _mm_sfence(); }
#else
template <class Element>
constexpr bool kCanStream = false;
template <class Element>
void narrow_streaming(Element* to, Vec value) = delete;
FMHA_INLINE void finish_streaming() {}
#endif

}  // namespace fmha::cpu::FMHA_VARIANT
