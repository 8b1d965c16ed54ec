// Copies a 16-bit bias of any strides to rows of whole 16-byte pieces.
#pragma once

#include "device/overlap.cuh"
#include "sm90/forward/bias_map.hpp"

namespace fmha::cuda::sm90::forward {

struct AlignBias {
  static constexpr int kSharedBytes = 0;

  static FMHA_DEVICE void run(const AlignBiasParams& params) {
    constexpr int kKeys = AlignBiasParams::kPieceKeys;
    const fmha_tensor& from = params.from;
    const uint32_t piece = blockIdx.x * blockDim.x + threadIdx.x;
    const uint32_t heads = from.shape[1], rows = from.shape[2];
    const uint32_t row = piece / params.row_pieces, plane = row / rows;
    const int key = piece % params.row_pieces * kKeys, last_key = from.shape[3] - 1;
    const uint16_t* line = static_cast<const uint16_t*>(from.data) +
                           offset_of(from, plane / heads, plane % heads, row % rows);
    await_previous_kernel();
    admit_next_kernel();
    if (piece >= params.pieces) return;

    struct alignas(16) {
      uint16_t terms[kKeys];
    } copy;
#pragma unroll
    for (int i = 0; i < kKeys; ++i) copy.terms[i] = line[min(key + i, last_key) * from.stride[3]];
    static_cast<decltype(copy)*>(params.to)[piece] = copy;
  }
};

}  // namespace fmha::cuda::sm90::forward
