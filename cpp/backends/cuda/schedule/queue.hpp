// The schedule of an uneven batch, which the GPU makes from the lengths that it holds.
//
// A sequence has few rows or many, and each kind has a function and a queue of its own. A third
// queue lists the rows whose splits must be joined. Partial results lie by [head, row, split] from
// a sequence's `first_partial` on.
#pragma once

#include "device/divisor.hpp"

namespace fmha::cuda::schedule {

enum QueueName { kFewRows, kManyRows, kJoins, kQueues };
constexpr int kKinds = kJoins;

// A sequence's jobs follow each other, and all the slots that they lie in say this.
struct alignas(16) Entry {
  int32_t first_job, sequence, splits, first_partial;
};

struct alignas(16) Counts {
  uint32_t slots;
  uint32_t blocks;  // that should take part, at most
  uint32_t taken;
};

// Null where the work is not scheduled.
struct Queue {
  Counts* counts;
  Entry* slots;
  Divisor jobs_per_slot;
  uint32_t capacity;
};

}  // namespace fmha::cuda::schedule
