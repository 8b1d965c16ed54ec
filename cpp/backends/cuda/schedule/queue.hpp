// The schedule of an uneven batch, which the GPU makes from the lengths that it holds.
//
// A sequence has few rows or many, and each kind has a function and a queue of its own. A third
// queue lists the rows whose splits must be joined. Partial results lie by [head, row, split] from
// a sequence's `first_partial` on.
#pragma once

#include <cstdint>

namespace fmha::cuda::schedule {

enum QueueName { kFewRows, kManyRows, kJoins, kQueues };
constexpr int kKinds = kJoins;

// One sequence's jobs in a queue.
struct alignas(16) Entry {
  int32_t first_job, sequence, splits, first_partial;
};

struct alignas(16) Counts {
  int32_t entries, jobs;
  uint32_t taken;
};

// Null where the work is not scheduled.
struct Queue {
  Counts* counts;
  Entry* entries;
};

}  // namespace fmha::cuda::schedule
