// The counter from which the blocks of a persistent kernel draw their jobs.
#pragma once

#include "fmha/plugin.h"

namespace fmha::cuda::sm90 {

// Zero between launches.
struct Tickets {
  uint32_t taken, blocks_done;
};

// Finds counters that will be zero when the call's next kernel starts, and that no other kernel
// can be using then.
fmha_status find_tickets(fmha_call* call, Tickets*& tickets, fmha_message* error);

}  // namespace fmha::cuda::sm90
