// The two arithmetics in which logits and softmax are worked out.
#pragma once

#include "device/numeric.cuh"

namespace fmha::cuda {

// On the special-function unit, for weights that are about to be rounded to 16 bits.
struct Fast {
  using Real = float;

  static FMHA_DEVICE float exp(float x) { return fast_exp2(x * kLog2E); }
  static FMHA_DEVICE float log(float x) { return __logf(x); }
  static FMHA_DEVICE float quotient(float a, float b) { return a * fast_reciprocal(b); }
};

// To the full precision of float or double.
template <class Wide>
struct Exact {
  using Real = Wide;

  static FMHA_DEVICE Real exp(Real x) { return ::exp(x); }
  static FMHA_DEVICE Real log(Real x) { return ::log(x); }
  static FMHA_DEVICE Real quotient(Real a, Real b) { return a / b; }
};

}  // namespace fmha::cuda
