// How the copy engine reaches a bias: where it lies, or in a copy whose rows are aligned.
#pragma once

#include "fmha/plugin.h"
#include "sm90/shared/row_map.hpp"

namespace fmha::cuda {
struct Function;
}

namespace fmha::cuda::sm90::forward {

// A thread copies one piece of a row.
struct AlignBiasParams {
  static constexpr int kPieceKeys = 8;

  fmha_tensor from;  // with a size of 1 along each axis that it is broadcast on
  void* to;
  uint32_t row_pieces, pieces;
};

int32_t accept_bias(const fmha_attention& a, fmha_message* why);

// `bias` is on the GPU.
fmha_status map_bias(Function& align, const fmha_tensor& bias, RowMap& map, fmha_call* call,
                     fmha_message* error);

}  // namespace fmha::cuda::sm90::forward
