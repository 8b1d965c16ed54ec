// Taking jobs from a queue. One whole warp calls these.
#pragma once

#include "device/fragment.cuh"
#include "schedule/queue.hpp"

namespace fmha::cuda::schedule {

// Each number once, from 0 on.
FMHA_DEVICE uint32_t draw_job(const Queue& queue) {
  return __shfl_sync(kAllLanes, lane() == 0 ? atomicAdd(&queue.counts->taken, 1) : 0, 0);
}

// The entry that holds a job, or else one with no splits. Neither load waits for the other.
FMHA_DEVICE Entry entry_of(const Queue& queue, uint32_t job) {
  const uint32_t slot = queue.jobs_per_slot.quotient(job), slots = queue.counts->slots;
  Entry entry = queue.slots[min(slot, queue.capacity - 1)];
  if (slot >= slots) entry.splits = 0;
  return entry;
}

}  // namespace fmha::cuda::schedule
