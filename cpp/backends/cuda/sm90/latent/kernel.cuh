// Latent attention: v is a view of k's first channels, so each tile of the cache is loaded once.
// The heads and tokens of a sequence are the rows, as in split_kv.
#pragma once

#include "sm90/latent/consumers.cuh"
#include "sm90/latent/loader.cuh"

namespace fmha::cuda::sm90::latent {

template <class T>
struct Kernel {
  static constexpr int kSharedBytes = sizeof(Shared);

  static FMHA_DEVICE void run(const Params& params) {
    extern __shared__ __align__(1024) uint8_t memory[];
    auto& shared = *reinterpret_cast<Shared*>(memory);
    if (threadIdx.x == 0) {
      shared.q_filled.init(kGroupThreads);
      shared.q_drained.init(arrivals_of(8));
      for (auto& half : shared.halves) half.init(arrivals_of(4), kGroupThreads);
      if (!params.copies_rows) prefetch_map(params.k);
    }
    __syncthreads();
    schedule::await_schedule(params.shared.partition);

    const int warp = uniform(threadIdx.x / 32);
    if (warp < 4) {
      shrink_registers<72>();
      Loader(params, shared, warp).run();
    } else if (warp < 8) {
      grow_registers<232>();
      Consumer<T, 0>::run(params, shared);
    } else {
      grow_registers<200>();
      Consumer<T, 1>::run(params, shared);
    }
  }
};

}  // namespace fmha::cuda::sm90::latent
