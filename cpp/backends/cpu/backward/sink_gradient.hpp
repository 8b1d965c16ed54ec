// The gradient of a head's sink, which is a logit whose value is zero.
#pragma once

#include "backward/row_terms.hpp"

namespace fmha::cpu::FMHA_VARIANT {

inline void differentiate_sink(const BackwardJob& job, int64_t head) {
  const auto member = int32_t(head % job.group);
  double total = 0;
  for (int64_t index = 0; index < job.a.sequences; ++index) {
    const Task task{sequence_at(job.a, index), head / job.group, 0, 0, {}};
    const double sink = sink_of(job, task, {0, member});
    const auto length = int32_t(task.sequence.q.length);
    for (int32_t first = 0; first < length && sink != -kInfinity; first += kLanes) {
      if (first % 4096 == 0 && job.call->interrupted(job.call)) return;
      Row rows[kLanes];
      for (int i = 0; i < kLanes; ++i) rows[i] = {lesser(first + i, length - 1), member};
      const RowTerms terms = terms_of(job, task, rows);
      for (int i = 0; i < lesser(kLanes, length - first); ++i) {
        const double exponent = sink == terms.lse[i] ? 0 : lesser(0.0, sink - terms.lse[i]);
        total -= __builtin_exp(exponent) * terms.mean[i];
      }
    }
  }
  const Real result[kLanes] = {Real(total)};
  write_any_row({job.b.dsinks.dtype, 1, 0}, address_of(job.b.dsinks, head, 0), result);
}

}  // namespace fmha::cpu::FMHA_VARIANT
