// Reads a PackedMask. Rows and tiles past its end repeat the last.
#pragma once

#include "device/numeric.cuh"
#include "sm90/shared/packed_mask.hpp"

namespace fmha::cuda::sm90 {

FMHA_DEVICE int64_t plane_of(const PackedMask& mask, int sequence, int head) {
  return int64_t{mask.sequences > 1 ? sequence : 0} * mask.heads + (mask.heads > 1 ? head : 0);
}

// The Coverage of the block that holds this row.
FMHA_DEVICE uint32_t coverage_of(const PackedMask& mask, int64_t plane, int row, int tile) {
  const int64_t block = plane * mask.blocks + min(row / kCoverageRows, mask.blocks - 1);
  return mask.coverage[block * mask.tiles + min(tile, mask.tiles - 1)];
}

// A row's kWords words for one tile.
template <int kWords>
FMHA_DEVICE const uint32_t* words_of(const PackedMask& mask, int64_t plane, int row, int tile) {
  const int64_t line = plane * mask.rows + min(row, mask.rows - 1);
  return mask.bits + (line * mask.tiles + min(tile, mask.tiles - 1)) * kWords;
}

}  // namespace fmha::cuda::sm90
