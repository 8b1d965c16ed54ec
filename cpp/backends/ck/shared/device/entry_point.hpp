// What the generator makes of each configuration of a kernel.
#pragma once

#include <hip/hip_runtime.h>

// `operation` is the namespace of a folder, whose entry.hpp defines `enter`.
#define FMHA_CK_ENTRY_POINT(symbol, operation, Config)                                     \
  extern "C" __global__ __launch_bounds__(                                                 \
      Config::kThreads, Config::kOccupancy) void symbol(const Config::Argument argument) { \
    operation::enter<Config>(argument);                                                    \
  }
