// What the host code of the mma.sync attention kernels shares.
#pragma once

#include "split_kv/launch.hpp"

namespace fmha::cuda::sm80::forward {

// Declines, returning 0, what the kernel's functions cannot read or compute.
int32_t accept(const fmha_kernel* kernel, const fmha_problem& problem, fmha_message* why);

// Of `function`, which has the kernel's tile, when its tiles have this many rows.
Pace pace_of(const fmha_kernel* kernel, const Function& function, const Outline& outline,
             float rows);

}  // namespace fmha::cuda::sm80::forward
