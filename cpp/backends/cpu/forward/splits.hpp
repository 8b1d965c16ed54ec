// Finishing rows whose keys were split among tasks.
#pragma once

#include "forward/results.hpp"

namespace fmha::cpu::FMHA_VARIANT {

inline void join_splits(const ForwardJob& job, const ForwardTask& first_split, int64_t splits) {
  ForwardTask task = first_split;
  task.partial = nullptr;
  const Softmax softmax{Scoring(job.a)};
  const Results results(job, task, softmax);
  const int64_t row_bytes = partial_row_bytes(job.a), split_bytes = task.partial_pitch / splits;
  const int channels = results.format.padded();
  Row rows[kRowsPerJoin];
  list_rows(job, task, task.rows, rows);
  for (int i = 0; i < task.rows; ++i) {
    const char* const first = first_split.partial + i * row_bytes;
    Real maximum = kNoMaximum, sum = 0, values[FMHA_MAX_HEAD_DIM];
    for (int64_t split = 0; split < splits; ++split) {
      maximum = greater(load<Real>(first + split * split_bytes), maximum);
    }
    std::memset(values, 0, channels * sizeof(Real));
    for (int64_t split = 0; split < splits; ++split) {
      const auto* part = reinterpret_cast<const Real*>(first + split * split_bytes);
      const Vec weight = softmax.weight(splat(part[0]), splat(maximum));
      sum += weight[0] * part[1];
      part += kPartialValuesOffset / sizeof(Real);
      for (int j = 0; j < channels; j += kLanes) {
        store(values + j, fma(load(part + j), weight, load(values + j)));
      }
    }
    write_row(results.format, results.values(i, rows[i]), values,
              results.close(i, rows[i], maximum, sum));
  }
}

}  // namespace fmha::cpu::FMHA_VARIANT
