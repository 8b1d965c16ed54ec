// The end of a job, for one warp's 16 rows from `row` on.
#pragma once

#include "device/online_softmax.cuh"
#include "device/row_total.cuh"
#include "sm90/forward/layout.cuh"

namespace fmha::cuda::sm90::forward {

// Writes the LSE, and gives the factors that turn the accumulator into the output.
template <class L, class Softmax>
FMHA_DEVICE void close_softmax(const Softmax& softmax, const Problem& p, const Job& job, int row,
                               float (&factors)[2]) {
  using Closer = RowCloser<Fast>;
  const float sums[2] = {softmax.sum(0), softmax.sum(1)};
#pragma unroll
  for (int i = 0; i < 2; ++i) factors[i] = Closer::plain_factor(sums[i]);
  if (!Closer::is_needed(p)) return;

  const Closer closer(p, job.head, L::kOptions ? slope_of<float>(p, job.sequence, job.head) : 0);
  const Rows rows = query_rows(p, job, row + first_row());
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const RowPosition position = position_of(job, row + first_row() + 8 * i);
    const RowTotal<float> total = closer.total({softmax.reference(i), sums[i]},
                                               L::kOptions ? position.distance_to_keys() : 0);
    factors[i] = total.factor;
    if (first_column() == 0 && 8 * i < rows.count) {
      store_lse(p, offset_of(p.lse, rows.batch, rows.head, rows.first + 8 * i), total.lse);
    }
  }
}

// A value that is not finite spoils its channel in every row, so one row of each thread tells.
template <int N>
FMHA_DEVICE bool values_were_finite(const float (&o)[N]) {
  float total = 0;
#pragma unroll
  for (int i = 0; i < N; i += 4) total = fmaf(o[i], o[i + 1], total);
  return __all_sync(kAllLanes, isfinite(total));
}

template <class L>
FMHA_DEVICE void write_output(float (&o)[L::kDv / 2], const float (&factors)[2],
                              const Params& params, const Job& job, int row, uint32_t staging) {
  using T = typename L::T;
  const bool saturates = kMeansCanOverflow<T> && values_were_finite(o);
  scale_rows(o, factors);
  const Rows rows = query_rows(params.problem, job, row);
  if (saturates) [[likely]] {
    store_rows<pack_finite_float16, L::kStaged>(o, params.out, rows, 0, staging);
  } else {
    store_rows<pack<T>, L::kStaged>(o, params.out, rows, 0, staging);
  }
}

}  // namespace fmha::cuda::sm90::forward
