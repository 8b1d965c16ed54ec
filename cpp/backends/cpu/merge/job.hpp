// What merge's launch and its routines share.
#pragma once

#include "fmha/ops/merge.hpp"

namespace fmha::cpu {

// A task is a block of rows: some runs that follow the output's order in memory.
struct MergeBlock {
  int64_t first[3];  // its first row's batch, head and token
  int runs, run_length;
};

enum class Stores { cached, streamed };

struct MergeJob {
  const fmha_problem& problem;
  int64_t parts;
  int along, across;  // the axis of a run, and that from one run to the next
  int most_rows;      // in a block
  Stores stores;
};

struct MergeRoutines {
  size_t (*workspace_bytes)(const MergeJob&);
  void (*run)(const MergeJob&, const MergeBlock&, char* workspace);
};

}  // namespace fmha::cpu
