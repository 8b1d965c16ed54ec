// The backward pass on mma.sync.
#pragma once

#include "sm80/backward/lone_warps.cuh"
#include "sm80/backward/paired_warps.cuh"

namespace fmha::cuda::sm80::backward {

template <class T, Shape kShape>
struct Kernel {
  using Warps = std::conditional_t<16 * kShape.warps == kShape.keys, LoneWarps<T, kShape>,
                                   PairedWarps<T, kShape>>;
  static constexpr int kSharedBytes = sizeof(typename Warps::Shared);

  static FMHA_DEVICE void run(const SweepParams& params) {
    extern __shared__ __align__(128) unsigned char memory[];
    auto& shared = *reinterpret_cast<typename Warps::Shared*>(memory);
    for_jobs_of_keys<kShape.variant.sparse>(params, shared.job,
                                            [&] { Warps(params, shared).run(); });
  }
};

}  // namespace fmha::cuda::sm80::backward
