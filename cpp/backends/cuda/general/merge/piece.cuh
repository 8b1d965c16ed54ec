// Reads and writes kWidth neighbouring elements of an array whose dtype is known only at run time.
#pragma once

#include <cstring>

#include "device/numeric.cuh"
#include "general/merge/params.hpp"

namespace fmha::cuda::general::merge {

template <class Real, int kWidth>
class Piece {
 public:
  // Nothing waits for the bits until `add_to`, so many loads can be in flight.
  FMHA_DEVICE void load(const char* from, fmha_dtype dtype) {
    with_type(dtype, [&]<class T>(T) {
      const auto bits = *reinterpret_cast<const Bits<T>*>(from);
      memcpy(words_, &bits, sizeof bits);
    });
  }

  FMHA_DEVICE void add_to(Real (&sums)[kWidth], Real weight, fmha_dtype dtype) const {
    with_type(dtype, [&]<class T>(T) {
      T elements[kWidth];
      memcpy(elements, words_, sizeof elements);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) sums[i] += weight * widen(elements[i]);
    });
  }

  // Stores each value times `factor`. A finite value stays finite.
  static FMHA_DEVICE void store(const Real (&values)[kWidth], Real factor, char* to,
                                fmha_dtype dtype) {
    with_type(dtype, [&]<class T>(T) {
      T elements[kWidth];
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        elements[i] = narrow_saturating<T>(values[i] * factor, isfinite(values[i]));
      }
      Bits<T> bits;
      memcpy(&bits, elements, sizeof bits);
      *reinterpret_cast<Bits<T>*>(to) = bits;
    });
  }

 private:
  template <class T, int kBytes = kWidth * sizeof(T)>
  using Bits = std::conditional_t<
      kBytes == 16, uint4,
      std::conditional_t<kBytes == 8, uint2, std::conditional_t<kBytes == 4, uint32_t, uint16_t>>>;

  // The record keeps out dtypes wider than Real, and the launch those too wide for a piece.
  template <class Body>
  static FMHA_DEVICE void with_type(fmha_dtype dtype, Body body) {
    with_float_type(dtype, [&]<class T>(T element) {
      if constexpr (sizeof(T) <= sizeof(Real) && kWidth * sizeof(T) <= kMostPieceBytes) {
        body(element);
      } else {
        __builtin_unreachable();
      }
    });
  }

  uint32_t words_[kMostPieceBytes / 4] = {};
};

}  // namespace fmha::cuda::general::merge
