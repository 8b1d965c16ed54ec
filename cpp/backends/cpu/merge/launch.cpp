// Launches merge: one task for each block of rows, in the output's order in memory.
#include <algorithm>

#include "merge/operation.hpp"
#include "shared/workers.hpp"

namespace fmha::cpu {
namespace {

// A block's weights should stay in the cache, and a task should end soon after an interrupt.
constexpr int64_t kBytesPerBlock = 2 << 20, kMostBlockRows = 4096, kFewestBlockRows = 16;
constexpr int64_t kTasksPerWorker = 4;
// Moving a byte takes about as long as this many multiply-adds.
constexpr double kMultiplyAddsPerByte = 2;
// A result this large has left the cache before anyone reads it.
constexpr int64_t kLeastStreamedBytes = 16 << 20;

int64_t bytes_per_row(const fmha_problem& problem) {
  int64_t bytes = element_size(problem.merge.out.dtype);
  for (int64_t part = 0; part < part_count(problem); ++part) {
    bytes += element_size(part_of(problem, part).out.dtype);
  }
  return bytes * problem.merge.out.shape[3];
}

// Streaming saves reading the output's lines, unless a part brings them in anyway. It needs
// long dense runs.
bool should_stream(const fmha_problem& problem, int64_t rows, int along) {
  const fmha_tensor& out = problem.merge.out;
  const int64_t run_bytes = out.shape[along] * out.shape[3] * element_size(out.dtype);
  if (rows * out.shape[3] * element_size(out.dtype) < kLeastStreamedBytes) return false;
  if (out.stride[3] != 1 || out.stride[along] != out.shape[3] || run_bytes < 1024) return false;
  for (int64_t part = 0; part < part_count(problem); ++part) {
    if (part_of(problem, part).out.data == out.data) return false;
  }
  return true;
}

}  // namespace

fmha_status launch_merge(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                         fmha_message*) {
  const int64_t* const shape = problem->merge.out.shape;
  const std::array axes = row_axes_in_order(problem->merge.out);
  const int outer = axes[0], across = axes[1], along = axes[2];
  const int64_t rows = shape[0] * shape[1] * shape[2], row_bytes = bytes_per_row(*problem);

  int32_t workers = workers_for(call, kMultiplyAddsPerByte * double(rows) * double(row_bytes));
  const int64_t share = workers == 1 ? rows : rows / (kTasksPerWorker * workers);
  const int64_t most_rows =
      clamp_to(std::min(kBytesPerBlock / row_bytes, share), kFewestBlockRows, kMostBlockRows);
  const int64_t run_length = std::min(shape[along], most_rows);
  const int64_t runs = std::min(shape[across], most_rows / run_length);
  const int64_t blocks_along = ceil_div(shape[along], run_length),
                blocks_across = ceil_div(shape[across], runs);
  const int64_t tasks = shape[outer] * blocks_across * blocks_along;
  workers = int32_t(std::min<int64_t>(workers, tasks));

  const MergeJob job{.problem = *problem,
                     .parts = part_count(*problem),
                     .along = along,
                     .across = across,
                     .most_rows = int(runs * run_length),
                     .streams = should_stream(*problem, rows, along)};
  const auto& routines = routines_of<MergeRoutines>(kernel);
  const size_t workspace_bytes = routines.workspace_bytes(job);
  auto* const workspaces = static_cast<char*>(call->scratch(call, workers * workspace_bytes));
  if (!workspaces) return FMHA_OUT_OF_MEMORY;
  parallel_for(call, tasks, workers, [&](int64_t task, int32_t worker) {
    MergeBlock block;
    block.first[outer] = task / blocks_along / blocks_across;
    block.first[across] = task / blocks_along % blocks_across * runs;
    block.first[along] = task % blocks_along * run_length;
    block.runs = int(std::min(runs, shape[across] - block.first[across]));
    block.run_length = int(std::min(run_length, shape[along] - block.first[along]));
    routines.run(job, block, workspaces + worker * workspace_bytes);
  });
  return FMHA_OK;
}

}  // namespace fmha::cpu
