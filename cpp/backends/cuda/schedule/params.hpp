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
  int32_t group;            // heads whose rows share a tile
  int32_t workers;          // jobs that it takes to keep the card busy
  float overhead_keys;      // the time of a job's start and end, in that of keys
  int32_t least_keys_log2;  // in a split
};

struct Crew : Staffing {
  Divisor rows_of_tile;
  int32_t tile_tokens;
  int32_t most_splits;
  int32_t most_partials;  // rows that there is memory for
};

// What a sequence asks of its crew, and then what it is given.
struct alignas(16) Demand {
  uint32_t tiles;  // of one group of heads
  float keys;      // of its middle tile
  int32_t length;
  uint16_t splits;
  uint8_t kind, size_class;
  uint32_t slot, join_slot, first_partial;
};

struct Params {
  Problem problem;
  Crew crews[kKinds];
  Queue queues[kQueues];
  Demand* demands;  // null if they fit in shared memory
  uint32_t most_partials;
  int32_t longest_of_few;
  int32_t is_invariant;
  int32_t reads_lengths;  // from global memory
  // What a key costs each worker for few rows, against one for many, were neither short of
  // bandwidth. With 0 they do not run side by side.
  float time_of_few;
};

// Under `batch_invariant`, a sequence's splits may depend on nothing else. They must fill the card
// when it is alone and cost little in a large batch, so they grow with the root of its keys.
FMHA_INLINE int invariant_splits(const Crew& crew, int length, int keys) {
  constexpr int kLeastKeys = 512;
  const int rows = clamp_to(int64_t{length} * crew.group, 4, crew.tile_rows);
  const int most = length > 2 ? 2 * crew.most_splits / length : crew.most_splits;
  return clamp_to(clamp_to(int(sqrtf(keys / (8 * rows))), 0, keys / kLeastKeys), 0, most);
}

}  // namespace fmha::cuda::schedule
