// Matmul's part of a variant.
#pragma once

#include "matmul/thin.hpp"
#include "matmul/tiled.hpp"

namespace fmha::cpu::FMHA_VARIANT {

inline size_t matmul_workspace_bytes(const MatmulJob& job) {
  return ThinMatmul::suits(job.m) ? workspace_bytes<ThinMatmul>(job)
                                  : workspace_bytes<TiledMatmul>(job);
}

inline void run_matmul(const MatmulJob& job, int64_t row, int64_t column, char* workspace) {
  Arena arena(workspace);
  if (ThinMatmul::suits(job.m)) return ThinMatmul(job, arena).run(column);
  TiledMatmul(job, arena).run(row, column);
}

extern constexpr MatmulRoutines kMatmulRoutines{
    .workspace_bytes = matmul_workspace_bytes,
    .run = run_matmul,
};

}  // namespace fmha::cpu::FMHA_VARIANT
