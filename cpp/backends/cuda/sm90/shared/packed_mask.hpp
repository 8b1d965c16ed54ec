// A mask at one bit a key, which a small kernel makes from a mask of any dtype and strides.
#pragma once

#include "fmha/plugin.h"

namespace fmha::cuda {
struct Function;
}

namespace fmha::cuda::sm90 {

// What a block of kCoverageRows rows by one tile of keys holds.
enum Coverage : uint8_t { kSomeShown = 1, kSomeHidden = 2 };
constexpr int kCoverageRows = 64;

struct PackedMask {
  uint32_t* bits;                                 // [sequence, head, row, tile, word]
  uint8_t* coverage;                              // [sequence, head, block, tile]
  int32_t sequences, heads, rows, blocks, tiles;  // 1 on a broadcast axis
};

struct PackMaskParams {
  fmha_tensor mask;
  PackedMask packed;
  int32_t keys, tile_words;
};

// The blocks that the problem's mask would have.
int64_t packed_blocks(const fmha_attention& attention, int tile_keys);

// Queues `function`, which runs pack_mask.cuh, on a mask that is on the GPU.
fmha_status pack_mask(Function& function, const fmha_attention& attention, int tile_keys,
                      PackedMask& packed, fmha_call* call, fmha_message* error);

}  // namespace fmha::cuda::sm90
