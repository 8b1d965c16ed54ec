// A row outside the keys is further from each by the same amount, and its scores would be lost in
// the rounding of that term. So ALiBi measures from the row's nearest key, and the rest of the
// distance joins the row at its end, where only its sink and its LSE can tell.
#pragma once

#include "device/numeric.cuh"
#include "device/problem.hpp"

namespace fmha::cuda {

struct RowPosition {
  int position, kv_len;

  FMHA_DEVICE int nearest_key() const { return min(max(position, 0), kv_len - 1); }
  FMHA_DEVICE int distance_to_keys() const { return abs(position - nearest_key()); }
};

template <class Real>
FMHA_DEVICE Real slope_of(const Problem& p, int sequence, int head) {
  if (!present(p.alibi_slopes)) return 0;
  return load_real<Real>(p.alibi_slopes, offset_of(p.alibi_slopes, sequence, head));
}

}  // namespace fmha::cuda
