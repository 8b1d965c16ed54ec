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

struct MatmulRoutines {
  size_t (*workspace_bytes)(const MatmulJob&);
  // Computes one tile of the output.
  void (*run)(const MatmulJob&, int64_t first_row, int64_t first_column, char* workspace);
};

}  // namespace fmha::cpu
