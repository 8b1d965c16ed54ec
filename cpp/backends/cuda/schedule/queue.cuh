// Taking jobs from a queue. One whole warp calls these.
#pragma once

#include "device/fragment.cuh"
#include "schedule/queue.hpp"

namespace fmha::cuda::schedule {

// Each job once, from number 0 on.
FMHA_DEVICE uint32_t draw_job(const Queue& queue) {
  return __shfl_sync(kAllLanes, lane() == 0 ? atomicAdd(&queue.counts->taken, 1) : 0, 0);
}

// The entry that holds a job, or else one with no splits. Each round narrows the search 32 times.
FMHA_DEVICE Entry entry_of(const Queue& queue, uint32_t job) {
  const int2 counts = *reinterpret_cast<const int2*>(queue.counts);
  if (job >= uint32_t(counts.y)) return {};
  int first = 0;
#pragma unroll 1
  for (int shift = (31 - __clz(counts.x - 1 | 1)) / 5 * 5; shift >= 0; shift -= 5) {
    const uint32_t probe = first + (lane() << shift);
    const bool has_begun = probe < counts.x && queue.entries[probe].first_job <= job;
    first += __popc(__ballot_sync(kAllLanes, has_begun)) - 1 << shift;
  }
  return queue.entries[first];
}

}  // namespace fmha::cuda::schedule
