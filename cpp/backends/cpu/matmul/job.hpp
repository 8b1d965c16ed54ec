// What matmul's launch and its routines share.
#pragma once

#include "fmha/plugin.h"
#include "shared/tile.hpp"

namespace fmha::cpu {

constexpr int kMaxThinRows = 8;

struct MatmulJob {
  const fmha_matmul& m;
  fmha_call* call;
  Tile tile;
};

// One tile of the output, summed over some of the inner axis.
struct MatmulTask {
  int64_t first_row, first_column, first_term, end_term;
  fmha_tensor out;  // the whole output, or in its shape the float32 sums over those terms
};

struct MatmulRoutines {
  size_t (*workspace_bytes)(const MatmulJob&);
  void (*run)(const MatmulJob&, const MatmulTask&, char* workspace);
  // Writes a row of the output from `sums`, whose axes are the splits, the rows and the columns.
  // Those rows are padded to whole cache lines, and the first split's are spoilt.
  void (*join_splits)(const MatmulJob&, const fmha_tensor& sums, int64_t row);
};

}  // namespace fmha::cpu
