// What the host tells the planner.
#pragma once

#include <cmath>

#include "device/problem.hpp"
#include "schedule/queue.hpp"
#include "split_kv/partition.hpp"

namespace fmha::cuda::schedule {

constexpr int kPlannerWarps = 16;
constexpr int kSequencesInShared = 1024;

// The function that takes one kind of sequence. A job is a tile of rows with a split of its keys.
struct Staffing {
  int32_t tile_rows;
  int32_t group;          // heads whose rows share a tile
  int32_t workers;        // jobs that it takes to keep the card busy
  int32_t overhead_keys;  // the time of a job's start and end, in that of keys
  int32_t least_keys;     // in a split
};

struct Crew : Staffing {
  int32_t most_splits;
  int32_t most_partials;  // rows that there is memory for
};

// What a sequence asks of its crew.
struct Demand {
  int32_t kind, length, tiles;
  int32_t keys;  // of its middle tile
  int32_t first_partial;
};

struct Params {
  Problem problem;
  Crew crews[kKinds];
  Queue queues[kQueues];
  Demand* demands;  // null if they fit in shared memory
  int32_t longest_of_few;
  int32_t is_invariant;
};

// Under `batch_invariant`, a sequence's splits may depend on nothing else. They must fill the card
// when it is alone and cost little in a large batch, so they grow with the root of its keys.
FMHA_INLINE int invariant_splits(const Crew& crew, int length, int keys) {
  const float rows = clamp_to(int64_t{length} * crew.group, 4, crew.tile_rows);
  const int most = length > 2 ? 2 * crew.most_splits / length : crew.most_splits;
  return clamp_to(int(sqrtf(keys / (16 * rows))), 0, most);
}

}  // namespace fmha::cuda::schedule
