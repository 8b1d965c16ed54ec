// What the host passes to a merge kernel.
#pragma once

#include "device/divisor.hpp"

namespace fmha::cuda::general::merge {

// A thread reads and writes a piece: some neighbouring channels of one row, in one access.
constexpr int kMostPieceBytes = 16;
// Several share the work on a row's weights, and keep more loads in flight.
constexpr int kPiecesPerThread = 2;

// An array whose three axes of rows are in the order in which the output is stored.
struct View {
  char* data;
  int64_t row_bytes[3], piece_bytes;  // strides
  fmha_dtype dtype;
};

struct Part {
  View out, lse;
};

// As many as fit comfortably in a kernel's 4 KiB of parameters.
constexpr int kPartsInParams = 32;

struct Params {
  Part result;
  uint32_t rows, pieces;            // in all, and in a row
  Divisor middle_rows, inner_rows;  // the sizes of the last two axes of rows
  Divisor team;                     // the threads of a block that share a row
  uint32_t rows_per_block;
  int32_t part_count;
  const Part* uploaded_parts;  // null if `parts` holds them
  Part parts[kPartsInParams];
};

}  // namespace fmha::cuda::general::merge
