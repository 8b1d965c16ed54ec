// The host's share of a transfer, spread over the thread pool.
#pragma once

#include "box.hpp"

namespace fmha::gpu {

// Both sides are host memory.
void copy_on_host(std::span<const Box> boxes);
// The same, into pinned memory that a GPU reads next.
void copy_for_gpu(std::span<const Box> boxes);
// And out of memory that a GPU is about to write again.
void copy_from_gpu(std::span<const Box> boxes);

// Has the system back a large output with memory, many pages at once. Left to the copies, fresh
// pages would be faulted in one after another.
void prefault(const fmha_tensor& output);

}  // namespace fmha::gpu
