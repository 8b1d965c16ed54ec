// Runs a kernel on a GPU, wherever the problem's arrays are.
#pragma once

#include "problem/problem.hpp"

namespace fmha::gpu {

// The problem as kernels will see it, for `rate`: host operands have their strides and alignment
// on the GPU, and no address.
Problem as_staged(const Problem& problem);

// With every operand on the GPU, queues the work on the stream and returns. With any on the host,
// returns when the results are written. Throws Error.
void run(const Device& device, const fmha_kernel& kernel, const Problem& problem,
         const RunOptions& options);

}  // namespace fmha::gpu
