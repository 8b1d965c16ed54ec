// The sum of a thread's number and those of the threads before it.
#pragma once

#include "device/fragment.cuh"

namespace fmha::cuda {

// Within a warp.
template <class Count>
FMHA_DEVICE Count running_sum(Count x) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const Count before = __shfl_up_sync(kAllLanes, x, distance);
    if (lane() >= distance) x += before;
  }
  return x;
}

// Within a block, all of which calls this. The sums go on from `total`, which is brought up to
// date.
template <class Count>
FMHA_DEVICE Count running_sum_in_block(Count x, Count& total) {
  __shared__ Count by_warp[32];
  const int warp = threadIdx.x / 32;
  const Count within = running_sum(x);
  __syncthreads();
  if (lane() == 31) by_warp[warp] = within;
  __syncthreads();
  const Count own = lane() < blockDim.x / 32 ? by_warp[lane()] : 0, through = running_sum(own);
  const Count before = total + __shfl_sync(kAllLanes, through - own, warp);
  total += __shfl_sync(kAllLanes, through, 31);
  return before + within;
}

}  // namespace fmha::cuda
