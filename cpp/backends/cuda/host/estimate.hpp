// How long a kernel would take, which decides its rating and how its work is split.
//
// Times are in nanoseconds. Those of one multiprocessor were fitted to timings on Hopper, and
// stand for every card: only their ratios matter.
#pragma once

#include <algorithm>
#include <bit>

#include "fmha/plugin.h"
#include "fmha/tensor.hpp"

namespace fmha::cuda {

// A problem cut into a kernel's tiles. A job is a tile of rows, and a step a tile of its keys.
struct Load {
  float jobs, mean_steps, most_steps;
  float rows;           // that a job has, at most
  float bytes;          // that must come from memory, or go there
  float partial_bytes;  // that each split leaves to be combined
};

// A kernel's times on one multiprocessor.
struct Pace {
  float launch, job;  // beyond the steps
  float step;         // when it is kept busy
  float lone_step;    // when it has one job
  float jobs_at_once;
  float waste = 1;                // its time for the bytes, over that of the memory itself
  bool joins_in_cluster = false;  // can combine a few splits without a second launch
  int blocks_per_job = 1;         // of a cluster, which share out its channels
};

struct Division {
  int splits;
  float time;
};

float time_of(const Load& load, const Pace& pace, int multiprocessors, int splits);

// A brief call is never split, since its second launch would cost the host more than it saves.
Division quickest_division(const Load& load, const Pace& pace, int multiprocessors);

// Whether its pipeline is "qr_async", and not "qr".
inline bool loads_ahead(const fmha_kernel* kernel) { return kernel->pipeline[2]; }

// Rounds up, without a call to the C library.
inline float whole(float x) {
  const float below = static_cast<float>(static_cast<int64_t>(std::min(x, 1e18f)));
  return below < x ? below + 1 : below;
}

// The bits of positive floats are in the order of their values.
inline int32_t rating_of(float time) { return INT32_MAX - std::bit_cast<int32_t>(time); }

}  // namespace fmha::cuda
