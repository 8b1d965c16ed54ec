// Runs a kernel on the CPU.
#pragma once

#include "device.hpp"

namespace fmha {

void run_on_host(const Device& cpu, const fmha_kernel& kernel, const fmha_problem& problem,
                 const RunOptions& options);

}  // namespace fmha
