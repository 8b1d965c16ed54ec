// One sweep of Hopper's backward pass: a persistent block on each multiprocessor, its warps
// specialised.
#pragma once

#include "device/overlap.cuh"
#include "sm90/backward/all_gradients.cuh"
#include "sm90/backward/courier.cuh"
#include "sm90/backward/key_gradients.cuh"
#include "sm90/backward/loader.cuh"
#include "sm90/backward/row_gradients.cuh"

namespace fmha::cuda::sm90::backward {

template <class L>
FMHA_DEVICE void set_up(const Params& params, typename L::Shared& shared) {
  if (threadIdx.x == 0) {
    constexpr int kAll = arrivals_of(kConsumerWarps), kGroup = arrivals_of(4);
    for (Barrier& barrier : shared.own_filled) barrier.init(1);
    for (Barrier& barrier : shared.own_drained) barrier.init(kAll);
    shared.exchange_filled.init(L::kMethod == Method::kKeyGradients ? kGroup : kAll);
    shared.exchange_drained.init(kGroup);
    for (Channel& channel : shared.channels) {
      channel.ready.init(1);
      channel.filled.init(kAll);
      channel.ring.init(1);
    }
    shared.ring.init(kAll);
  }
  __syncthreads();
}

template <class T, Shape kShape>
struct Kernel {
  using L = Layout<T, kShape>;
  static constexpr int kSharedBytes = sizeof(typename L::Shared);

  static FMHA_DEVICE void run(const Params& params) {
    extern __shared__ __align__(1024) uint8_t memory[];
    auto& shared = *reinterpret_cast<typename L::Shared*>(memory);
    set_up<L>(params, shared);
    if (!params.follows_sweep) await_previous_kernel();
    admit_next_kernel();

    const int warp = uniform(threadIdx.x / 32);
    if (warp < 4) {
      shrink_registers<40>();
      if ((L::kSeeksSteps && warp == 0) || elect()) serve(params, shared, warp);
    } else {
      grow_registers<232>();
      if constexpr (L::kMethod == Method::kAllGradients) {
        AllGradients<L>(params, shared, warp - 4).run();
      } else if constexpr (L::kMethod == Method::kKeyGradients) {
        KeyGradients<L>(params, shared, warp - 4).run();
      } else {
        RowGradients<L>(params, shared, warp - 4).run();
      }
    }
  }

 private:
  static FMHA_DEVICE void serve(const Params& params, typename L::Shared& shared, int warp) {
    if (warp == 0) {
      Loader<L>(params, shared).run();
      // Whatever waits for this sweep counts on the one before it too.
      await_previous_kernel();
    } else if constexpr (L::kMethod == Method::kAllGradients) {
      if (warp < 3) Courier<L>(params, shared, warp - 1).run();
    }
  }
};

}  // namespace fmha::cuda::sm90::backward
