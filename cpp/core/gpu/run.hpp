// Runs a kernel on a GPU, wherever the problem's arrays are.
#pragma once

#include "problem/problem.hpp"

namespace fmha::gpu {

// With every operand on the GPU, queues the work on the stream and returns. With any on the host,
// returns when the results are written; an update in place may still be queued. Throws Error.
void run(const Device& device, const fmha_kernel& kernel, const Problem& problem,
         const RunOptions& options);

}  // namespace fmha::gpu
