// The softmax of one row, as far as it has been counted.
#pragma once

#include "device/precision.cuh"

namespace fmha::cuda {

// Some of a row's keys: their weights are exp(logit - reference), and add up to `sum`.
template <class Real>
struct alignas(2 * sizeof(Real)) PartialSoftmax {
  Real reference, sum;

  static FMHA_DEVICE PartialSoftmax empty() { return {-kInfinity, 0}; }

  FMHA_DEVICE Real weight(Real logit) const {
    return exp(logit - (reference == -kInfinity ? 0 : reference));
  }

  // Moves the reference up to `top`. Returns the factor for whatever was weighted so far.
  FMHA_DEVICE Real raise(Real top) {
    const Real old = reference;
    reference = fmax(old, top);
    const Real factor = weight(old);
    sum *= factor;
    return factor;
  }

  // Counts in keys whose reference is no higher. Returns the factor for their accumulator.
  FMHA_DEVICE Real add(PartialSoftmax other) {
    const Real factor = weight(other.reference);
    sum += factor * other.sum;
    return factor;
  }
};

}  // namespace fmha::cuda
