// Launches attention: shares the schedule's tasks among threads, and clears padding.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "forward/operation.hpp"
#include "forward/schedule.hpp"
#include "shared/workers.hpp"

namespace fmha::cpu {
namespace {

struct Launch {
  ForwardJob job;
  const ForwardRoutines& routines;
  const Schedule& schedule;
  char* workspaces = nullptr;
  size_t workspace_bytes = 0;
  char* partials = nullptr;
  int32_t workers = 1;
  alignas(64) std::atomic<int64_t> next_task = 0;
};

void clear_row(const fmha_attention& a, int64_t batch, int64_t head, int64_t position) {
  const int64_t size = element_size(a.out.dtype), channels = a.out.shape[3];
  char* row = static_cast<char*>(a.out.data) + offset_of(a.out, batch, head, position) * size;
  if (a.out.stride[3] == 1) {
    std::memset(row, 0, channels * size);
  } else {
    for (int64_t i = 0; i < channels; ++i) std::memset(row + i * a.out.stride[3] * size, 0, size);
  }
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

// A worker claims its next tasks early, so as to fetch the first one's arrays during its current
// one. Near the end it does not, since the claim could leave another worker idle.
void run_worker(Launch& launch, int32_t worker) {
  const Schedule& schedule = launch.schedule;
  const int64_t tasks = schedule.tasks(), batch = schedule.tasks_per_claim();
  int64_t index = 0, claimed = 0;
  const auto advance = [&](Schedule::Step& step) {
    if (++index >= claimed) {
      if (claimed >= tasks || (claimed > 0 && launch.job.call->interrupted(launch.job.call)))
        return false;
      index = launch.next_task.fetch_add(batch, std::memory_order_relaxed);
      claimed = index + batch;
    }
    if (index < tasks) step = schedule.step(launch.job, index, launch.partials);
    return index < tasks;
  };
  Schedule::Step steps[2];
  bool more = advance(steps[0]);
  for (int turn = 0; more; turn ^= 1) {
    Schedule::Step& next = steps[turn ^ 1];
    const bool early = index + 1 < claimed || schedule.can_claim_early(index, launch.workers);
    if (early) more = advance(next);
    run_step(launch, steps[turn], early && more && next.task.rows > 0 ? &next.task : nullptr,
             worker);
    if (!early) more = advance(next);
  }
}

}  // namespace

fmha_status launch_forward(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                           fmha_message*) {
  const Instance& instance = instance_of(kernel);
  const auto& routines = routines_of<ForwardRoutines>(kernel);
  Schedule schedule;
  Launch launch{
      {{problem->attention, call, instance.tile}, instance.fetches_ahead, routines.decode_rows},
      routines,
      schedule};
  if (!schedule.read_sequences(launch.job)) return FMHA_OUT_OF_MEMORY;
  int32_t workers = workers_for(call, schedule.multiply_adds());
  schedule.cut(launch.job, workers);
  launch.workers = workers = int32_t(clamp_to(schedule.tasks(), 1, workers));
  if (schedule.has_tiled_tasks() &&
      !summarise(launch.job, routines.summarise_band, schedule.multiply_adds())) {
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

  parallel_for(call, workers, workers,
               [&](int64_t, int32_t worker) { run_worker(launch, worker); });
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
