// The end of a row's softmax: its sink joins the keys, and gives the LSE.
#pragma once

#include "device/problem.hpp"
#include "device/softmax.cuh"

namespace fmha::cuda {

template <class Real>
struct RowTotal {
  Real factor;  // what the row's accumulator is multiplied by
  Real lse;
};

// What the rows of one head have in common at their end.
template <class Precision>
class RowCloser {
  using Real = typename Precision::Real;

 public:
  FMHA_DEVICE RowCloser(const Problem& p, int head)
      : sink_(present(p.sinks) ? load_real<Real>(p.sinks, offset_of(p.sinks, head)) : -kInfinity) {}

  // A row that saw no key gets factor 0, and its sink as LSE.
  FMHA_DEVICE RowTotal<Real> total(PartialSoftmax<Real> keys) const {
    if (keys.sum == 0) return {0, sink_};
    const Real top = fmax(keys.reference, sink_), weight = Precision::exp(keys.reference - top);
    const Real sum = fma(keys.sum, weight, Precision::exp(sink_ - top));
    return {Precision::quotient(weight, sum), top + Precision::log(sum)};
  }

 private:
  Real sink_;
};

template <class Real>
FMHA_DEVICE void store_lse(const Problem& p, int64_t offset, Real lse) {
  if (present(p.lse)) static_cast<Real*>(p.lse.data)[offset] = lse;
}

}  // namespace fmha::cuda
