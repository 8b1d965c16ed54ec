// How fast the CPU and a GPU are at attention on host arrays, with the present thread count.
#pragma once

#include "caller.hpp"

namespace fmha {

struct CpuRates {
  double thread_flops, team_flops;
  double teamwork_seconds;  // to share a call among threads
  double bandwidth;         // of all the threads, in bytes a second
};

struct GpuRates {
  static constexpr double small_bytes = 1 << 20, large_bytes = 16 << 20;

  double call_seconds, flops;
  // What those many bytes add to a call, from ordinary memory.
  double small_seconds, large_seconds;
  double pinned_bandwidth;
};

struct Rates {
  CpuRates cpu;
  GpuRates gpu;
};

// From the instruction set and the GPU's peak alone.
Rates typical_rates(fmha_dtype dtype, const fmha_device_info& gpu);

// Timed on first use, and then kept, so that a repeated call stays on its device. The typical ones
// stand in if the GPU cannot run the calls that are timed.
Rates measured_rates(fmha_dtype dtype, const Device& gpu, Caller& caller);

}  // namespace fmha
