// What the gradients of a row's scores have in common.
#pragma once

#include "backward/job.hpp"
#include "shared/softmax.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// Of one vector of rows. A logit's gradient is its probability times the excess of that
// probability's gradient over `mean`.
struct RowTerms {
  Vec lse, mean;
};

FMHA_INLINE Vec load_lanes(const fmha_tensor& t, const BackwardJob& job, const Task& task,
                           const Row* rows) {
  const RowAddresses addresses = query_rows(t, job, task);
  Real values[kLanes];
  for (int i = 0; i < kLanes; ++i) values[i] = load<Real>(addresses[rows[i]]);
  return load(values);
}

template <class Element>
FMHA_INLINE Vec dot_lanes(RowFormat a_format, const char* a_row, RowFormat b_format,
                          const char* b_row) {
  const auto *a = reinterpret_cast<const Element*>(a_row),
             *b = reinterpret_cast<const Element*>(b_row);
  Vec sum{};
  int i = 0;
  if (a_format.stride == 1 && b_format.stride == 1) {
    for (; i + kLanes <= a_format.count; i += kLanes) sum = fma(widen(a + i), widen(b + i), sum);
  }
  for (; i < a_format.count; i += kLanes) {
    const int count = lesser(kLanes, a_format.count - i);
    sum = fma(gather(a + i * a_format.stride, a_format.stride, count),
              gather(b + i * b_format.stride, b_format.stride, count), sum);
  }
  return sum;
}

FMHA_NOINLINE RowTerms terms_of(const BackwardJob& job, const Task& task, const Row* rows) {
  const RowAddresses out = query_rows(job.a.out, job, task),
                     dout = query_rows(job.b.dout, job, task);
  const RowFormat out_format = format_of(job.a.out), dout_format = format_of(job.b.dout);
  Vec parts[kLanes];
  with_element(out_format.dtype, [&]<class Element>() FMHA_INLINE_LAMBDA {
    for (int i = 0; i < kLanes; ++i)
      parts[i] = dot_lanes<Element>(out_format, out[rows[i]], dout_format, dout[rows[i]]);
  });
  RowTerms terms{load_lanes(job.a.lse, job, task, rows), lane_sums<kLanes>(parts)};
  if (present(job.b.dlse)) terms.mean -= load_lanes(job.b.dlse, job, task, rows);
  // The LSE of a row without keys is -inf, to which autograd may well hand a gradient of NaN.
  terms.mean = terms.lse == -kInfinity ? Vec{} : terms.mean;
  return terms;
}

}  // namespace fmha::cpu::FMHA_VARIANT
