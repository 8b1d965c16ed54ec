// Launches matmul: one task for each tile of the output.
#include <algorithm>

#include "matmul/operation.hpp"
#include "shared/workers.hpp"

namespace fmha::cpu {
namespace {

int64_t row_tiles(const MatmulJob& job) { return ceil_div(job.m.out.shape[0], job.tile.rows); }

int64_t tasks(const MatmulJob& job) {
  return row_tiles(job) * ceil_div(job.m.out.shape[1], job.tile.columns);
}

fmha_tensor transposed(fmha_tensor t) {
  std::swap(t.shape[0], t.shape[1]);
  std::swap(t.stride[0], t.stride[1]);
  return t;
}

// A few columns would leave most lanes idle.
fmha_matmul with_few_rows_if_thin(const fmha_matmul& m) {
  if (m.out.shape[1] > kMaxThinRows || m.out.shape[1] >= m.out.shape[0]) return m;
  return {transposed(m.b), transposed(m.a), transposed(m.out)};
}

// The smallest tile side that covers `size` in `tiles` tiles.
int side_for(int64_t size, int64_t tiles) {
  return int(round_up(ceil_div(size, tiles), kRowQuantum));
}

// Evens the tiles out, and shrinks them until no worker waits long for another's last one. Each
// element is summed in the same order whatever its tile.
void balance(MatmulJob& job, int32_t workers) {
  Tile& tile = job.tile;
  const int64_t rows = job.m.out.shape[0], columns = job.m.out.shape[1];
  tile.rows = side_for(rows, ceil_div(rows, tile.rows));
  tile.columns = side_for(columns, ceil_div(columns, tile.columns));
  while (8 * round_up(tasks(job), workers) > 9 * tasks(job)) {
    int& side = tile.rows > tile.columns ? tile.rows : tile.columns;
    if (side == kRowQuantum) return;
    const int64_t size = &side == &tile.rows ? rows : columns;
    side = side_for(size, ceil_div(size, side - kRowQuantum));
  }
}

}  // namespace

fmha_status launch_matmul(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                          fmha_message*) {
  const fmha_matmul m = with_few_rows_if_thin(problem->matmul);
  MatmulJob job{m, call, instance_of(kernel).tile};
  // With few rows or columns the time goes into reading, as if there were more of them.
  const auto padded = [](int64_t size) { return double(std::max<int64_t>(size, 16)); };
  int32_t workers =
      workers_for(call, padded(m.out.shape[0]) * padded(m.out.shape[1]) * padded(m.a.shape[1]));
  balance(job, workers);
  workers = int32_t(std::min<int64_t>(workers, tasks(job)));
  const auto& routines = routines_of<MatmulRoutines>(kernel);
  const size_t workspace_bytes = routines.workspace_bytes(job);
  auto* const workspaces = static_cast<char*>(call->scratch(call, workers * workspace_bytes));
  if (!workspaces) return FMHA_OUT_OF_MEMORY;
  parallel_for(call, tasks(job), workers, [&](int64_t task, int32_t worker) {
    routines.run(job, task % row_tiles(job) * job.tile.rows,
                 task / row_tiles(job) * job.tile.columns, workspaces + worker * workspace_bytes);
  });
  return FMHA_OK;
}

}  // namespace fmha::cpu
