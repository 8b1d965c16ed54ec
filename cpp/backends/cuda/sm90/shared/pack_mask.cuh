// Turns a mask of any dtype and strides into a PackedMask. A block takes 64 rows of one tile.
#pragma once

#include "device/masking.cuh"
#include "sm90/shared/packed_mask.hpp"

namespace fmha::cuda::sm90 {

// Keys past the end repeat the last one, so they leave the block's coverage as it is.
FMHA_DEVICE uint32_t mask_word(const fmha_tensor& mask, int64_t row_offset, int key, int keys) {
  uint32_t word = 0;
  const uint8_t* bytes = static_cast<const uint8_t*>(mask.data) + row_offset + key;
  if (has_rows_of_bytes(mask) && key + 32 <= keys && reinterpret_cast<uintptr_t>(bytes) % 16 == 0) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint4 x = reinterpret_cast<const uint4*>(bytes)[half];
      word |= (nonzero_bytes(x.x) | nonzero_bytes(x.y) << 4 | nonzero_bytes(x.z) << 8 |
               nonzero_bytes(x.w) << 12)
              << 16 * half;
    }
    return word;
  }
#pragma unroll 8
  for (int i = 0; i < 32; ++i) {
    word |= uint32_t{mask_shows(mask, row_offset + min(key + i, keys - 1) * mask.stride[3])} << i;
  }
  return word;
}

struct PackMask {
  static constexpr int kSharedBytes = 0;

  static FMHA_DEVICE void run(const PackMaskParams& params) {
    const PackedMask& packed = params.packed;
    const uint32_t tile = blockIdx.x % packed.tiles, block = blockIdx.x / packed.tiles;
    const uint32_t plane = block / packed.blocks, word = threadIdx.x % params.tile_words;
    const int row = min(block % packed.blocks * kCoverageRows + threadIdx.x / params.tile_words,
                        packed.rows - 1);
    const int64_t offset = offset_of(params.mask, plane / packed.heads, plane % packed.heads, row);
    const uint32_t bits =
        mask_word(params.mask, offset, 32 * (tile * params.tile_words + word), params.keys);
    packed.bits[((int64_t{plane} * packed.rows + row) * packed.tiles + tile) * params.tile_words +
                word] = bits;
    const bool shown = __syncthreads_or(bits != 0), hidden = __syncthreads_or(~bits != 0);
    if (threadIdx.x == 0) packed.coverage[blockIdx.x] = shown * kSomeShown | hidden * kSomeHidden;
  }
};

}  // namespace fmha::cuda::sm90
