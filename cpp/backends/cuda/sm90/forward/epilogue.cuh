// The end of a job, for one warp's 16 rows from `row` on.
#pragma once

#include "device/online_softmax.cuh"
#include "device/row_total.cuh"
#include "sm90/forward/layout.cuh"
#include "sm90/shared/gather.cuh"

namespace fmha::cuda::sm90::forward {

template <class L>
FMHA_DEVICE bool is_split(const Job& job) {
  return L::kScheduled ? job.splits > 1 : L::kSplits;
}

// Calls `body(i, row)` for the thread's rows that the job has.
template <class Body>
FMHA_DEVICE void for_own_rows(const Job& job, int row, Body body) {
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int own = row + first_row() + 8 * i;
    if (own < job.end_row) body(i, own);
  }
}

FMHA_DEVICE uint32_t partial_index(const Job& job, int row) {
  return job.first_partial + row * job.splits;
}

// Writes the LSE, and gives the factors that turn the accumulator into the output. Both blocks of
// a pair write the same values.
template <class L, class Softmax>
FMHA_DEVICE void close_softmax(const Softmax& softmax, const Params& params, const Job& job,
                               int row, float (&factors)[2]) {
  const Problem& p = params.problem;
  using Closer = RowCloser<Fast>;
  const float sums[2] = {softmax.sum(0), softmax.sum(1)};
#pragma unroll
  for (int i = 0; i < 2; ++i) factors[i] = Closer::plain_factor(sums[i]);
  if (is_split<L>(job)) {
    factors[0] = factors[1] = 1;
    return for_own_rows(job, row, [&](int i, int own) {
      auto* to = static_cast<PartialSoftmax<float>*>(params.partial_softmax);
      if (first_column() == 0) to[partial_index(job, own)] = {softmax.reference(i), sums[i]};
    });
  }
  if (!Closer::is_needed(p)) return;

  const Closer closer(p, job.head, L::kHasAlibi ? slope_of<float>(p, job.sequence, job.head) : 0);
  const Rows rows = query_rows(p, job, row + first_row());
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const RowPosition position = position_of(job, row + first_row() + 8 * i);
    const RowTotal<float> total = closer.total({softmax.reference(i), sums[i]},
                                               L::kHasAlibi ? position.distance_to_keys() : 0);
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

// To the results of a split, or to a float32 output.
template <class L>
FMHA_DEVICE void write_floats(const float (&o)[L::kDv / 2], const Params& params, const Job& job,
                              int row) {
  const fmha_tensor& out = params.problem.out;
  const int channels = out.shape[3], channel = L::first_channel(L::kDv) + first_column();
  for_own_rows(job, row, [&](int half, int own) {
    const Rows rows = query_rows(params.problem, job, own);
    float* to =
        is_split<L>(job)
            ? params.partial_out + uint64_t{partial_index(job, own)} * uint32_t(channels)
            : static_cast<float*>(out.data) + offset_of(out, rows.batch, rows.head, rows.first);
    store_floats<L::kAligned>(o, half, to + channel, channels - channel);
  });
}

template <class L, auto kPack>
FMHA_DEVICE void store_output(const float (&o)[L::kDv / 2], const Params& params, Rows rows,
                              uint32_t staging) {
  if constexpr (L::kAligned) {
    store_rows<kPack, L::kStaged>(o, params.out, rows, L::first_channel(L::kDv), staging);
  } else {
    LooseRows(params.problem.out, params.piece_bytes.out, rows, L::first_channel(L::kDv))
        .store<kPack>(o, staging);
  }
}

template <class L>
FMHA_DEVICE void write_output(float (&o)[L::kDv / 2], const float (&factors)[2],
                              const Params& params, const Job& job, int row, uint32_t staging) {
  using T = typename L::Out;
  if constexpr (L::kSplits && !L::kScheduled) return write_floats<L>(o, params, job, row);
  const bool saturates = kMeansCanOverflow<T> && values_were_finite(o);
  scale_rows(o, factors);
  if (L::kScheduled && (is_split<L>(job) || params.problem.out.dtype == FMHA_FLOAT32)) {
    return write_floats<L>(o, params, job, row);
  }
  const Rows rows = query_rows(params.problem, job, row);
  if (saturates) [[likely]] {
    store_output<L, pack_finite_float16>(o, params, rows, staging);
  } else {
    store_output<L, pack<T>>(o, params, rows, staging);
  }
}

}  // namespace fmha::cuda::sm90::forward
