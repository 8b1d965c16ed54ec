// The host's side of device/matmul_tile.cuh.
#pragma once

#include "host/launch.hpp"

namespace fmha::cuda {

// A block for each of the kernel's tiles in the product.
inline Grid tile_grid(const fmha_kernel* kernel, const fmha_matmul& matmul) {
  const int64_t down = ceil_div(matmul.out.shape[0], kernel->tile[0]);
  const int64_t across = ceil_div(matmul.out.shape[1], kernel->tile[1]);
  return {.blocks = {uint32_t(down * across), 1, 1}};
}

}  // namespace fmha::cuda
