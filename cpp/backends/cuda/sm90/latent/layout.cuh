// What the warpgroups of the latent attention kernel share.
//
// A tile of keys has nine panels, of which the first eight are also its values. Each consumer
// weighs four of those, its half, so a buffer is filled and freed by halves. The ninth panel goes
// with the first half.
#pragma once

#include "sm90/latent/params.hpp"
#include "sm90/shared/products.cuh"
#include "split_kv/work.cuh"

namespace fmha::cuda::sm90::latent {

using split_kv::Work;

constexpr int kPanels = 9, kHalfPanels = 4, kHalfChannels = kHalfPanels * kPanelChannels;
constexpr int kPanelBytes = kRows * kPanelRowBytes;
constexpr int kGroupThreads = 128;
// The loaders are never this many jobs ahead, since they wait for q's buffer.
constexpr int kJobsKept = 4;

struct Shared {
  uint8_t q[kPanels][kPanelBytes];
  uint8_t tiles[2][kPanels][kPanelBytes];
  // From each thread of the first consumer to its twin in the second.
  uint4 weights[kKeys / 16][kGroupThreads];
  float4 row_terms[kGroupThreads];
  Ring<2> halves[2];
  Barrier q_filled, q_drained;
  Work works[kJobsKept];
};

enum NamedBarrier { kLoadersMeet = 1, kWeightsReady, kWeightsTaken };

template <int kGroups>
FMHA_DEVICE void meet(NamedBarrier name) {
  asm volatile("bar.sync %0, %1;" ::"r"(int{name}), "n"(kGroups * kGroupThreads) : "memory");
}
FMHA_DEVICE void announce(NamedBarrier name) {
  asm volatile("bar.arrive %0, %1;" ::"r"(int{name}), "n"(2 * kGroupThreads) : "memory");
}

// Tiles start at multiples of their size, so that a box never crosses a page.
FMHA_DEVICE Keys tiled_keys(const Work& work) {
  return work.keys.count() ? Keys{work.keys.begin & -kKeys, work.keys.end} : Keys{0, 0};
}

}  // namespace fmha::cuda::sm90::latent
