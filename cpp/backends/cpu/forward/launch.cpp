// Launches attention: shares the schedule's tasks among threads, and clears padding.
#include <algorithm>
#include <cmath>

#include "forward/operation.hpp"
#include "forward/schedule.hpp"
#include "shared/padding.hpp"
#include "shared/workers.hpp"

namespace fmha::cpu {
namespace {

struct Launch {
  ForwardJob job;
  const ForwardRoutines& routines;
  char* workspaces = nullptr;
  size_t workspace_bytes = 0;
  char* partials = nullptr;
};

void clear_row(const fmha_attention& a, int64_t batch, int64_t head, int64_t position) {
  zero_row(a.out, batch, head, position);
  if (!present(a.lse)) return;
  const int64_t offset = offset_of(a.lse, batch, head, position);
  switch (a.lse.dtype) {
    case FMHA_FLOAT32: static_cast<float*>(a.lse.data)[offset] = -INFINITY; break;
    case FMHA_FLOAT64: static_cast<double*>(a.lse.data)[offset] = -INFINITY; break;
    default: __builtin_unreachable();
  }
}

void run_step(const Launch& launch, const Schedule::Step& step, const ForwardTask* next,
              int32_t worker) {
  const ForwardJob& job = launch.job;
  if (step.task.rows > 0) {
    const ForwardPath& path = launch.routines.*step.path;
    path.run(job, step.task, next, launch.workspaces + worker * launch.workspace_bytes);
  }
  const Span& q = step.task.sequence.q;
  for (int64_t row = step.padding_begin; row < step.padding_end; ++row) {
    for (int64_t head = step.task.kv_head; head < step.task.kv_head + step.task.kv_heads; ++head) {
      clear_row(job.a, q.batch, head * job.group + row % job.group, q.start + row / job.group);
    }
  }
}

}  // namespace

fmha_status launch_forward(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                           fmha_message*) {
  const Instance& instance = instance_of(kernel);
  const auto& routines = routines_of<ForwardRoutines>(kernel);
  const AttentionJob job = attention_job(*problem, call, instance.tile);
  const int decode_rows =
      job.dropout.is_on() ? 0 : routines.decode_rows;  // that path drops nothing
  Schedule schedule;
  Launch launch{
      {job, instance.fetches_ahead, routines.has_matrix_unit, decode_rows, routines.panel_rows},
      routines};
  if (!schedule.read_sequences(launch.job)) return FMHA_OUT_OF_MEMORY;
  int32_t workers = workers_for(call, schedule.multiply_adds());
  schedule.cut(launch.job, workers);
  workers = int32_t(clamp_to(schedule.tasks(), 1, workers));
  if (!summarise(launch.job, routines.summarise_band, schedule.multiply_adds(),
                 schedule.has_tiled_tasks())) {
    return FMHA_OUT_OF_MEMORY;
  }

  launch.workspace_bytes =
      std::max(schedule.has_tiled_tasks() ? routines.tiled.workspace_bytes(launch.job) : 0,
               schedule.has_decode_tasks() ? routines.decode.workspace_bytes(launch.job) : 0);
  const size_t all_workspaces = workers * launch.workspace_bytes;
  launch.workspaces =
      static_cast<char*>(call->scratch(call, all_workspaces + schedule.partial_bytes()));
  if (!launch.workspaces) return FMHA_OUT_OF_MEMORY;
  launch.partials = launch.workspaces + all_workspaces;

  schedule.queue(launch.job, workers)
      .run(
          call, [&](int64_t index) { return schedule.step(launch.job, index, launch.partials); },
          [&](const Schedule::Step& step, const Schedule::Step* next, int32_t worker) {
            run_step(launch, step, next && next->task.rows > 0 ? &next->task : nullptr, worker);
          });
  if (schedule.joins() > 0) {
    const int32_t joiners = workers_for(call, 4.0 * double(schedule.partial_bytes()));
    parallel_for(call, schedule.joins(), joiners, [&](int64_t index, int32_t) {
      const Schedule::Step step = schedule.join(launch.job, index, launch.partials);
      routines.join_splits(launch.job, step.task, step.splits);
    });
  }
  return FMHA_OK;
}

}  // namespace fmha::cpu
