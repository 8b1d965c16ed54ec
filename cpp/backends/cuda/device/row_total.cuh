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
  using Wide = typename Precision::Wide;

 public:
  // If not, `plain_factor` is all that a row needs.
  static FMHA_DEVICE bool is_needed(const Problem& p) { return present(p.sinks) || present(p.lse); }
  static FMHA_DEVICE Real plain_factor(Real sum) {
    return sum == 0 ? 0 : Precision::quotient(1, sum);
  }

  FMHA_DEVICE RowCloser(const Problem& p, int head, Wide slope)
      : sink_(present(p.sinks) ? load_real<Real>(p.sinks, offset_of(p.sinks, head)) : -kInfinity),
        slope_(slope) {}

  // `distance` is what the logits left out of ALiBi's. A row that saw no key gets factor 0, and
  // its sink as LSE.
  FMHA_DEVICE RowTotal<Real> total(PartialSoftmax<Real> keys, int distance) const {
    if (keys.sum == 0) return {0, sink_};
    const Wide reference = distance == 0 ? keys.reference : keys.reference - slope_ * distance;
    const Wide top = fmax(reference, Wide{sink_}), weight = Precision::exp(reference - top);
    const Wide sum = fma(Wide{keys.sum}, weight, Precision::exp(sink_ - top));
    return {Real(Precision::quotient(weight, sum)), saturate_to<Real>(top + Precision::log(sum))};
  }

 private:
  Real sink_;
  Wide slope_;
};

template <class Real>
FMHA_DEVICE void store_lse(const Problem& p, int64_t offset, Real lse) {
  if (present(p.lse)) static_cast<Real*>(p.lse.data)[offset] = lse;
}

}  // namespace fmha::cuda
