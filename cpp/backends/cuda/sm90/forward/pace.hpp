// How long the Hopper attention kernels take for their steps: see host/estimate.hpp.
#pragma once

#include "host/outline.hpp"

namespace fmha::cuda::sm90::forward {

// A wide head's channels are shared by two blocks.
inline int blocks_of(const fmha_kernel* kernel) { return kernel->head_dim > 256 ? 2 : 1; }

// No more fit a pair's registers. Wider values take a second launch, which repeats the scores.
constexpr int kMostValueChannels = 512;

enum class Copies {
  kByEngine,
  kByThreeWarps,  // by the engine too, but three warps start them
  kByRows,        // by warps, of aligned keys and values
  kByWarps        // of everything, in small pieces
};

inline bool has_all_options(const fmha_kernel* kernel) {
  return kernel->features & FMHA_BIAS && kernel->features & FMHA_SOFTCAP;
}
inline bool copies_bias(const fmha_kernel* kernel) {
  return kernel->features & FMHA_BIAS && !has_all_options(kernel);
}

// For jobs of this many rows.
Pace pace_of(const fmha_kernel* kernel, const Outline& outline, float rows, Copies copies);

}  // namespace fmha::cuda::sm90::forward
