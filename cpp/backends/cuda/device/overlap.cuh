// On Hopper a kernel may start while the one before it still runs: see `Grid::overlaps_previous`.
#pragma once

#include "device/numeric.cuh"

namespace fmha::cuda {

FMHA_DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

FMHA_DEVICE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace fmha::cuda
