// Matmul's part of a variant.
#pragma once

#include "matmul/thin.hpp"
#include "matmul/tiled.hpp"

namespace fmha::cpu::FMHA_VARIANT {

inline size_t matmul_workspace_bytes(const MatmulJob& job) {
  return ThinMatmul::suits(job.m) ? workspace_bytes<ThinMatmul>(job)
                                  : workspace_bytes<TiledMatmul>(job);
}

inline void run_matmul(const MatmulJob& job, const MatmulTask& task, char* workspace) {
  Arena arena(workspace);
  if (ThinMatmul::suits(job.m)) return ThinMatmul(job, arena).run(task);
  TiledMatmul(job, arena).run(task);
}

inline void join_matmul_splits(const MatmulJob& job, const fmha_tensor& sums, int64_t row) {
  const fmha_tensor& out = job.m.out;
  const RowFormat format{out.dtype, int(out.shape[1]), out.stride[1]};
  Real* const total = reinterpret_cast<Real*>(address_of(sums, 0, row));
  for (int64_t split = 1; split < sums.shape[0]; ++split) {
    const Real* const part = total + split * sums.stride[0];
    for (int i = 0; i < format.count; i += kLanes)
      store(total + i, load(total + i) + load(part + i));
  }
  write_row(format, address_of(out, row, 0), total, 1);
}

extern constexpr MatmulRoutines kMatmulRoutines{
    .workspace_bytes = matmul_workspace_bytes,
    .run = run_matmul,
    .join_splits = join_matmul_splits,
};

}  // namespace fmha::cpu::FMHA_VARIANT
