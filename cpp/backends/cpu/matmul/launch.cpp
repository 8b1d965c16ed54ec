// Launches matmul: one task for each tile of the output, and each split of the inner axis.
#include <algorithm>

#include "matmul/operation.hpp"
#include "shared/workers.hpp"

namespace fmha::cpu {
namespace {

int64_t row_tiles(const MatmulJob& job) { return ceil_div(job.m.out.shape[0], job.tile.rows); }

int64_t tiles(const MatmulJob& job) {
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

// A small output has its inner axis split, by the shape alone so that the bits do not depend on the
// threads.
int64_t terms_per_split(const fmha_matmul& m) {
  constexpr int64_t kSplitTasks = 64, kLeastTerms = 1024;
  const int64_t most_tiles =
      ceil_div(m.out.shape[0], kRowQuantum) * ceil_div(m.out.shape[1], kRowQuantum);
  const int64_t splits = std::max<int64_t>(kSplitTasks / most_tiles, 1);
  return round_up(std::max<int64_t>(ceil_div(m.a.shape[1], splits), 1), kLeastTerms);
}

// The smallest tile side that covers `size` in `tiles` tiles.
int side_for(int64_t size, int64_t tiles) {
  return int(round_up(ceil_div(size, tiles), kRowQuantum));
}

// Evens the tiles out, and shrinks them until no worker waits long for another's last one. Each
// element is summed in the same order whatever its tile.
void balance(MatmulJob& job, int64_t splits, int32_t workers) {
  Tile& tile = job.tile;
  const int64_t rows = job.m.out.shape[0], columns = job.m.out.shape[1];
  // Few columns use each row of `a` little, so its block had better not leave the cache.
  if (splits > 1) tile.rows = std::min(tile.rows, 2 * kRowQuantum);
  tile.rows = side_for(rows, ceil_div(rows, tile.rows));
  tile.columns = side_for(columns, ceil_div(columns, tile.columns));
  while (8 * round_up(splits * tiles(job), workers) > 9 * splits * tiles(job)) {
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
  const int64_t depth = m.a.shape[1], terms = terms_per_split(m);
  const int64_t splits = std::max<int64_t>(ceil_div(depth, terms), 1);
  balance(job, splits, workers);
  workers = int32_t(std::min<int64_t>(workers, splits * tiles(job)));

  const auto& routines = routines_of<MatmulRoutines>(kernel);
  const int64_t rows = m.out.shape[0], pitch = round_up(m.out.shape[1], 16);
  const size_t workspace_bytes = routines.workspace_bytes(job);
  const size_t sum_bytes = splits > 1 ? splits * rows * pitch * sizeof(float) : 0;
  auto* const workspaces =
      static_cast<char*>(call->scratch(call, workers * workspace_bytes + sum_bytes));
  if (!workspaces) return FMHA_OUT_OF_MEMORY;
  auto* const sums = reinterpret_cast<float*>(workspaces + workers * workspace_bytes);

  parallel_for(call, splits * tiles(job), workers, [&](int64_t index, int32_t worker) {
    const int64_t split = index / tiles(job), tile = index % tiles(job);
    MatmulTask task{tile % row_tiles(job) * job.tile.rows, tile / row_tiles(job) * job.tile.columns,
                    split * terms, std::min((split + 1) * terms, depth), m.out};
    if (splits > 1) {
      task.out = {
          sums + split * rows * pitch, {rows, m.out.shape[1], 1, 1}, {pitch, 1}, FMHA_FLOAT32, 0};
    }
    routines.run(job, task, workspaces + worker * workspace_bytes);
  });
  if (splits > 1) {
    const fmha_tensor all{
        sums, {splits, rows, pitch, 1}, {rows * pitch, pitch, 1}, FMHA_FLOAT32, 0};
    parallel_for(call, rows, workers_for(call, 4.0 * double(sum_bytes)),
                 [&](int64_t row, int32_t) { routines.join_splits(job, all, row); });
  }
  return FMHA_OK;
}

}  // namespace fmha::cpu
