// The last function of a scheduled call. It clears the padding, and combines the split rows.
#pragma once

#include "schedule/queue.cuh"
#include "split_kv/combine.cuh"

namespace fmha::cuda::schedule {

struct Join {
  static constexpr int kSharedBytes = 0;

  static FMHA_DEVICE void run(const split_kv::Params& params) {
    using namespace split_kv;
    const auto& [p, partition] = params;
    const uint32_t warp = threadIdx.x / 32, slices = combine_slices(p);
    // The attention kernels have begun, so the schedule is final. The fence drops stale lines.
    __threadfence();
    admit_next_kernel();
    clear_padding(p, blockIdx.x * kCombineWarps + warp, gridDim.x * kCombineWarps);
#pragma unroll 1
    for (uint32_t job = blockIdx.x;; job += gridDim.x) {
      const Entry entry = entry_of(partition.queue, job);
      if (entry.splits == 0) break;
      Work work;
      work.sequence = entry.sequence;
      work.group = 0;
      describe_tile(params, 0, work);
      const uint32_t number = job - entry.first_job, team = combine_team(entry.splits);
      const uint32_t line = (number / slices * kCombineWarps + warp) / team;
      const uint32_t length = max(int(work.q.length), 1);
      const Row row{int(line / length), int(line % length)};
      await_previous_kernel();
      Combine<Fast>::finish_row(params, work, row,
                                {.is_wanted = row.head < p.q.shape[1],
                                 .first = int(entry.first_partial + line * entry.splits),
                                 .splits = entry.splits,
                                 .team = team,
                                 .slice = number % slices});
      __syncthreads();
    }
    // So that this kernel's end stands for that of the whole call.
    if (blockIdx.x == 0) await_previous_kernel();
  }
};

}  // namespace fmha::cuda::schedule
