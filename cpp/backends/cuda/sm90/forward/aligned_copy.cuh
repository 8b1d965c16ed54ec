// The GPU's side of aligned_copy.hpp.
#pragma once

#include "device/overlap.cuh"
#include "sm90/forward/aligned_copy.hpp"

namespace fmha::cuda::sm90::forward {

struct AlignedCopy {
  static constexpr int kSharedBytes = 0;

  static FMHA_DEVICE void run(const AlignedCopyParams& params) {
    constexpr int kElements = AlignedCopyParams::kPieceElements;
    const fmha_tensor& from = params.from;
    const uint32_t piece = blockIdx.x * blockDim.x + threadIdx.x;
    const uint32_t heads = from.shape[1], rows = from.shape[2];
    const uint32_t row = piece / params.row_pieces, plane = row / rows;
    const int first = piece % params.row_pieces * kElements, count = from.shape[3] - first;
    const uint16_t* line = static_cast<const uint16_t*>(from.data) +
                           offset_of(from, plane / heads, plane % heads, row % rows);
    await_previous_kernel();
    admit_next_kernel();
    if (piece >= params.pieces) return;

    struct alignas(16) {
      uint16_t elements[kElements];
    } copy;
#pragma unroll
    for (int i = 0; i < kElements; ++i) {
      copy.elements[i] = i < count ? line[(first + i) * from.stride[3]] : 0;
    }
    static_cast<decltype(copy)*>(params.to)[piece] = copy;
  }
};

}  // namespace fmha::cuda::sm90::forward
