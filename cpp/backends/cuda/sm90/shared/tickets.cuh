// The GPU's side of tickets.hpp. One whole warp of each block calls these.
#pragma once

#include "sm90/shared/barriers.cuh"
#include "sm90/shared/tickets.hpp"

namespace fmha::cuda::sm90 {

// A block's first ticket is its own number.
FMHA_DEVICE uint32_t draw_ticket(Tickets* tickets) {
  return uniform(lane() == 0 ? gridDim.x + atomicAdd(&tickets->taken, 1) : 0);
}

// The last block to run out of jobs leaves the counters at zero for the next launch.
FMHA_DEVICE void return_tickets(Tickets* tickets) {
  if (!tickets || lane() != 0) return;
  const uint32_t last = gridDim.x - 1;
  __threadfence();
  if (atomicInc(&tickets->blocks_done, last) == last) atomicExch(&tickets->taken, 0);
}

}  // namespace fmha::cuda::sm90
