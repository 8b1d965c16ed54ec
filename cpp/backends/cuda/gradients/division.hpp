// How a backward pass is divided into jobs.
#pragma once

#include "gradients/launch.hpp"

namespace fmha::cuda::gradients {

Tiling tiling_of(const Problem& p, Tokens tokens, int size);

// `blocks` run at a time. The counters and the relay are left to the caller.
Sweep divide_sweep(const Pass& pass, const SweepShape& shape, int64_t blocks);

// Likewise, and it returns the tiles of dbias.
int64_t divide_bias(BiasTile tile, int64_t blocks, BiasParams& params);

}  // namespace fmha::cuda::gradients
