// The scales of 8-bit arrays, where those are arrays too. The core has folded numbers in already.
#pragma once

#include "shared/rows.hpp"

namespace fmha::cpu::FMHA_VARIANT {

FMHA_INLINE bool has_scales(const fmha_tensor& scales) {
  return kReadsEightBits && present(scales);
}

// Of k or v, one for each of the task's `keys`.
FMHA_NOINLINE void read_key_scales(const fmha_attention& a, const fmha_tensor& scales,
                                   const Task& task, KeyRange keys, Real* to) {
  for_key_runs(a, scales, task, keys, [&](const char* first, int64_t pitch, int64_t count) {
    int64_t i = 0;
    if (pitch == sizeof(float)) {
      for (; i + kLanes <= count; i += kLanes)
        store(to + i, widen(reinterpret_cast<const float*>(first) + i));
    } else if (pitch == 0) {
      for (; i + kLanes <= count; i += kLanes) store(to + i, splat(load<float>(first)));
    }
    for (; i < count; ++i) to[i] = load<float>(first + i * pitch);
    to += count;
  });
}

// Those of a page are too few for the processor to see coming. GCC drops a call that only fetches.
FMHA_INLINE void fetch_key_scales(const fmha_attention& a, const fmha_tensor& scales,
                                  const Task& task, KeyRange keys) {
  for_key_runs(a, scales, task, keys,
               [&](const char* first, int64_t pitch, int64_t count) FMHA_INLINE_LAMBDA {
                 const int64_t span = (count - 1) * pitch,
                               step = greater<int64_t>(pitch, kCacheLine);
                 for (int64_t at = 0; at < span; at += step) fetch_line(first + at);
                 fetch_line(first + span);
               });
}

FMHA_INLINE Real query_scale(const AttentionJob& job, const Task& task, Row row) {
  return load<float>(query_rows(job.a.q_scale, job, task)[row]);
}

// Multiplies so many vectors that lie `pitch` apart.
FMHA_INLINE void scale_vectors(Real* first, int count, int pitch, Vec factor) {
  for (int i = 0; i < count; ++i, first += pitch) store(first, load(first) * factor);
}

}  // namespace fmha::cpu::FMHA_VARIANT
