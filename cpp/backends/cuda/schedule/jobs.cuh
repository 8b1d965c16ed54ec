// How a block of a split_kv kernel takes its work from a queue.
#pragma once

#include "schedule/queue.cuh"
#include "split_kv/work.cuh"

namespace fmha::cuda::schedule {

using split_kv::Work;

// Tiles that read the same keys go together, and those of the last rows first.
FMHA_DEVICE Work work_of(const split_kv::Params& params, const Entry& entry, uint32_t job) {
  const auto& [p, partition] = params;
  const uint32_t rows = query_span(p, entry.sequence).length * partition.group.value;
  const uint32_t tiles = max((rows + partition.tile_rows - 1) / partition.tile_rows, 1u);
  const uint32_t number = job - entry.first_job, stream = number / tiles;
  Work work;
  work.sequence = entry.sequence;
  work.group = partition.groups.remainder(stream);
  work.split = min(partition.groups.quotient(stream), entry.splits - 1);
  work.first_partial = entry.first_partial;
  work.splits = entry.splits;
  const int tile = tiles - 1 - number % tiles;
  const Keys reach = split_kv::describe_tile(params, tile, work);
  const Keys keys = split_kv::keys_to_share(params, tile, reach, work);
  split_kv::take_split(partition, keys, (keys.count() + entry.splits - 1) / entry.splits, work);
  return work;
}

// The whole block calls this first.
FMHA_DEVICE void await_schedule(const split_kv::Partition& partition) {
  // The kernel before waited for the planner, so this one need only drop stale lines from its
  // cache.
  partition.runs_beside_previous ? __threadfence() : await_previous_kernel();
  admit_next_kernel();
}

// One whole warp calls this. `work` is left with no splits when the queue is empty.
FMHA_DEVICE void take_job(const split_kv::Params& params, bool is_first, Work& work) {
  const split_kv::Partition& partition = params.partition;
  // Beside another kernel, a block may start too late to be left a job of its own.
  const uint32_t given = partition.runs_beside_previous ? 0 : gridDim.x;
  const uint32_t job = is_first && given ? blockIdx.x : given + draw_job(partition.queue);
  const Entry entry = entry_of(partition.queue, job);
  if (lane() > 0) return;
  if (entry.splits > 0) {
    work = work_of(params, entry, job);
  } else {
    work.splits = 0;
  }
}

// The whole block calls this, and `body()` once for each job that it gets.
template <class Body>
FMHA_DEVICE void for_each_job(const split_kv::Params& params, Work& shared_work, Body body) {
  await_schedule(params.partition);
#pragma unroll 1
  for (bool is_first = true;; is_first = false) {
    if (threadIdx.x < 32) take_job(params, is_first, shared_work);
    __syncthreads();
    if (shared_work.splits == 0) break;
    if (shared_work.rows > 0) body();
    __syncthreads();
  }
  // So that this kernel's end stands for that of both.
  if (blockIdx.x == 0) await_previous_kernel();
}

}  // namespace fmha::cuda::schedule
