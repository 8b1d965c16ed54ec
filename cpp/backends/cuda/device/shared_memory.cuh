#pragma once

#include "device/numeric.cuh"

namespace fmha::cuda {

// Instructions take shared memory by 32-bit address.
FMHA_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

}  // namespace fmha::cuda
