// What the host passes to the Hopper attention kernel.
#pragma once

#include "device/divisor.hpp"
#include "device/problem.hpp"
#include "schedule/queue.hpp"
#include "sm90/shared/packed_mask.hpp"
#include "sm90/shared/row_map.hpp"
#include "sm90/shared/tickets.hpp"
#include "sparse/chart.hpp"

namespace fmha::cuda::sm90::forward {

struct Params {
  RowMap q, k, v, out;
  RowMap bias;  // see bias.cuh
  Problem problem;
  PackedMask mask;
  Tickets* tickets;  // null if each block has one job at most
  int32_t job_limit;
  int32_t has_short_offsets;  // in k and v
  schedule::Queue queue;      // in place of those two and `splits`, in a scheduled kernel
  int32_t runs_at_once;       // of query rows, on the whole card
  // Jobs that share the keys of one run. Their results lie by [sequence, head, row, split].
  Divisor splits;
  void* partial_softmax;
  float* partial_out;
  // Instead of the maps, for a kernel that takes unaligned rows.
  struct {
    int32_t q, k, v, out;
  } piece_bytes;
  sparse::Chart chart;
  sparse::JobList jobs;  // if some must wait for others
};

}  // namespace fmha::cuda::sm90::forward
