// What the host passes to the Hopper attention kernel.
#pragma once

#include "device/problem.hpp"
#include "sm90/shared/packed_mask.hpp"
#include "sm90/shared/row_map.hpp"
#include "sm90/shared/tickets.hpp"

namespace fmha::cuda::sm90::forward {

struct Params {
  RowMap q, k, v, out;
  Problem problem;
  PackedMask mask;
  Tickets* tickets;  // null if each block has one job at most
  int32_t job_limit;
};

}  // namespace fmha::cuda::sm90::forward
