// The Hopper attention kernel: one persistent block on each multiprocessor, its warps specialised.
#pragma once

#include "device/overlap.cuh"
#include "device/padding.cuh"
#include "sm90/forward/fp8_loop.cuh"
#include "sm90/forward/loader.cuh"
#include "sm90/forward/main_loop.cuh"
#include "sm90/forward/scheduler.cuh"
#include "sm90/forward/transposer.cuh"

namespace fmha::cuda::sm90::forward {

template <class L>
FMHA_DEVICE void set_up(const Params& params, typename L::Shared& shared) {
  if (threadIdx.x == 0) {
    for (Barrier& barrier : shared.q_filled) barrier.init(L::kAligned ? 1 : 32);
    for (Barrier& barrier : shared.q_drained) barrier.init(arrivals_of(4));
    shared.job_wanted.init(L::kLoaders);
    shared.job_ready.init(1);
    if constexpr (L::kBlocks > 1) {
      for (Barrier& barrier : shared.delivered) barrier.init(32);
      for (Barrier& barrier : shared.collected) barrier.init(1);
    }
    if constexpr (L::kCopiesBias) shared.bias_ring.init(arrivals_of(4 * L::kGroups));
    if constexpr (L::kFp8) {
      for (Barrier& barrier : shared.turned) barrier.init(arrivals_of(kTransposers));
    }
    shared.ring.init(arrivals_of(4 * L::kGroups),
                     L::kByEngine ? arrivals_of(L::kLoaders) : 32 * L::kLoaders);
  } else if (L::kAligned && threadIdx.x == 32) {
    prefetch_map(params.q);
    prefetch_map(params.k);
    prefetch_map(params.v);
    prefetch_map(params.out);
    if constexpr (L::kCopiesBias) prefetch_map(params.bias);
  }
  if constexpr (L::kFp8) {
    if (threadIdx.x < 256) shared.ones[threadIdx.x] = pack_fp8(1, 1, 1, 1);
    fence_shared_for_copies();
  }
  L::kBlocks > 1 ? sync_cluster() : __syncthreads();
}

template <class T, Shape kShape>
struct Kernel {
  using L = Layout<T, kShape>;
  static constexpr int kSharedBytes = sizeof(typename L::Shared);
  // The first warpgroup gives its registers to the consumers.
  static constexpr int kKept = L::kGroups != 2 ? 32 : L::kByEngine ? 40 : 72;
  static constexpr int kGrown = L::kGroups != 2 ? 160 : 252 - kKept / 2;

  static FMHA_DEVICE void run(const Params& params) {
    extern __shared__ __align__(1024) uint8_t memory[];
    auto& shared = *reinterpret_cast<typename L::Shared*>(memory);
    set_up<L>(params, shared);
    // The kernel that lists a chart's jobs has waited for all else. The fence drops stale lines.
    L::kSparse&& params.jobs.numbers ? __threadfence() : await_previous_kernel();
    admit_next_kernel();

    const int warp = uniform(threadIdx.x / 32);
    if (warp < 4) {
      if constexpr (L::kGroups > 1) shrink_registers<kKept>();
      if (warp == 1) {
        hand_out_jobs<L>(params, shared);
        if constexpr (!L::kAligned) clear_padding<T>(params.problem, blockIdx.x, gridDim.x);
      } else if (warp <= L::kLoaders) {
        Loader<L>(params, shared, L::kLoaders == 1 ? 0 : max(warp - 1, 0)).run();
      } else if constexpr (L::kFp8) {
        transpose_values<L>(shared, warp - 2);
      } else if constexpr (L::kAligned && !L::kScheduled) {
        clear_padding<T>(params.problem, 2 * blockIdx.x + warp - 2, 2 * gridDim.x);
      }
    } else {
      if constexpr (L::kGroups > 1) grow_registers<kGrown>();
      std::conditional_t<L::kFp8, Fp8Consumer<L>, Consumer<L>>(params, shared, warp - 4).run();
    }
    // The other block may still arrive at this one's barriers.
    if constexpr (L::kBlocks > 1) sync_cluster();
  }
};

}  // namespace fmha::cuda::sm90::forward
