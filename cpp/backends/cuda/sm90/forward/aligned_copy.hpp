// Copies a 16-bit tensor of any strides to rows of whole, aligned 16-byte pieces.
#pragma once

#include "fmha/plugin.h"

namespace fmha::cuda {
struct Function;
}

namespace fmha::cuda::sm90::forward {

// A thread copies one piece of a row.
struct AlignedCopyParams {
  static constexpr int kPieceElements = 8;

  fmha_tensor from;  // with a size of 1 along each axis that it is broadcast on
  void* to;
  uint32_t row_pieces, pieces;
};

// In the copies of one launch, which bounds its working memory.
constexpr double kMostCopiedElements = 1 << 27;

fmha_tensor without_repeats(fmha_tensor t);

// Queues the copy of a tensor on the GPU, and points it there. Zeros fill each row's last piece.
fmha_status copy_aligned(Function& copy, fmha_tensor& t, fmha_call* call, fmha_message* error);

}  // namespace fmha::cuda::sm90::forward
