// The two arithmetics. Logits are worked out in `Real`, and the end of a row in `Wide`.
#pragma once

#include "device/numeric.cuh"

namespace fmha::cuda {

// On the special-function unit, for weights that are about to be rounded to 16 bits.
struct Fast {
  using Real = float;
  using Wide = float;

  static FMHA_DEVICE float exp(float x) { return fast_exp2(x * kLog2E); }
  static FMHA_DEVICE float log(float x) { return __logf(x); }
  static FMHA_DEVICE float quotient(float a, float b) { return a * fast_reciprocal(b); }
};

// To the full precision of float or double.
template <class Number>
struct Exact {
  using Real = Number;
  using Wide = double;

  static FMHA_DEVICE double exp(double x) { return ::exp(x); }
  static FMHA_DEVICE double log(double x) { return ::log(x); }
  static FMHA_DEVICE double quotient(double a, double b) { return a / b; }
};

}  // namespace fmha::cuda
