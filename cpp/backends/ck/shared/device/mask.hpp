// Causal masks, windows and ALiBi about any diagonal.
//
// CK's kernels, forward and backward, know two diagonals. But they only hand the three integers of
// their mask arguments to two functions, which make the mask and the ALiBi term. So those functions
// are replaced here, and the integers carry a Band.
#pragma once

// clang-format off: CK's headers depend on this order.
#include "shared/device/ck_config.hpp"
#include <ck_tile/ops/fmha/block/block_masking.hpp>
#include <ck_tile/ops/fmha/block/block_position_encoding.hpp>
// clang-format on

#include "shared/device/sequence.hpp"

namespace fmha::ck {

// Row i stands at key position i + diagonal, and sees keys i + first to i + last.
struct Band {
  int diagonal, first, last;
};

// Moved any further than this, every row stays on the same side of every key.
__device__ __forceinline__ int within_reach(int64_t shift, int rows, int keys) {
  return clamp_to(shift, -rows, keys);
}

__device__ __forceinline__ Band band_of(const fmha_attention& a, const Sequence& sequence) {
  const int rows = sequence.queries.length, keys = sequence.keys.length;
  const int diagonal = uniform(diagonal_of(a, sequence.number, rows, keys));
  return {.diagonal = diagonal,
          .first = within_reach(diagonal - a.window_left, rows, keys),
          .last = within_reach(diagonal + a.window_right, rows, keys)};
}

__device__ __forceinline__ void set_band(auto& kargs, const Band& band) {
  kargs.window_size_left = band.first;
  kargs.window_size_right = band.last;
  kargs.mask_type = static_cast<ck_tile::GenericAttentionMaskEnum>(band.diagonal);
}

// Every kernel has it: an unbounded window costs one test a tile.
using Mask = ck_tile::SimplifiedGenericAttentionMask</*IsMasking=*/true>;

// Adds -slope * abs(p - j) to a score, in the units of CK's exp2. A diagonal that is out of reach
// adds one large term to all scores, which would round their differences away. That term is kept
// out of the scores, and only the LSE gets it.
class Alibi {
 public:
  __device__ Alibi(float slope, int diagonal, int rows, int keys)
      : gain_(-slope),
        diagonal_(within_reach(diagonal, rows, keys)),
        excess_(abs(diagonal - diagonal_)) {}

  __device__ void update(float& score, int row, int key) const {
    score = fmaf(gain_, fabsf(float(row + diagonal_ - key)), score);
  }

  __device__ float lse_shift() const { return gain_ * ck_tile::log2e_rcp_v<float> * excess_; }

 private:
  float gain_;
  int diagonal_, excess_;
};

// A row's true LSE, from that of the scores as they were.
__device__ __forceinline__ float true_lse(float lse, const Alibi& alibi) {
  return lse + alibi.lse_shift();
}
__device__ __forceinline__ float true_lse(float lse, ck_tile::EmptyPositionEncoding<float>) {
  return lse;
}

}  // namespace fmha::ck

template <>
CK_TILE_HOST_DEVICE auto ck_tile::make_generic_attention_mask_from_lr_window<fmha::ck::Mask>(
    index_t first, index_t last, index_t rows, index_t keys, bool) {
  return fmha::ck::Mask{1 - first, 1 + last, rows, keys};
}

template <>
CK_TILE_HOST_DEVICE auto ck_tile::make_alibi_from_lr_mask<float, /*RowMajor=*/true>(
    float slope, index_t, index_t, index_t rows, index_t keys, GenericAttentionMaskEnum diagonal) {
  return fmha::ck::Alibi{slope, static_cast<int>(diagonal), rows, keys};
}
