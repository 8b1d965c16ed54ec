// Which tile of a matrix product falls to this block.
#pragma once

#include "device/numeric.cuh"

namespace fmha::cuda {

struct MatmulTile {
  int64_t row, column;
  int rows, columns;
};

// Blocks go down bands of a few tiles, so that those running together share operands in L2.
template <int kRows, int kColumns>
FMHA_DEVICE MatmulTile locate_tile(const fmha_matmul& p) {
  constexpr int64_t kBand = 16;
  const int64_t down = ceil_div(p.out.shape[0], kRows), across = ceil_div(p.out.shape[1], kColumns);
  const int64_t block = blockIdx.x;
  const int64_t top = block / (kBand * across) * kBand, height = min(kBand, down - top);
  const int64_t within = block - top * across;
  const int64_t row = (top + within % height) * kRows, column = within / height * kColumns;
  return {row, column, int(min(p.out.shape[0] - row, int64_t{kRows})),
          int(min(p.out.shape[1] - column, int64_t{kColumns}))};
}

}  // namespace fmha::cuda
