// Launches the backward pass: one round of tasks for dq, dk and dv, one for dbias, one for dsinks.
#include <algorithm>
#include <thread>

#include "backward/operation.hpp"
#include "backward/schedule.hpp"
#include "shared/padding.hpp"
#include "shared/workers.hpp"

namespace fmha::cpu {
namespace {

// A path with a workspace for each worker.
template <class Work>
class Team {
 public:
  Team(const BackwardJob& job, const BackwardPath<Work>& path, int32_t workers)
      : job_(job),
        path_(path),
        bytes_(path.workspace_bytes(job)),
        workspaces_(static_cast<char*>(job.call->scratch(job.call, workers * bytes_))) {}

  bool has_memory() const { return workspaces_ != nullptr; }
  void run(const Work& task, int32_t worker, const Work* next = nullptr) const {
    path_.run(job_, task, next, workspaces_ + worker * bytes_);
  }

 private:
  const BackwardJob& job_;
  const BackwardPath<Work>& path_;
  const size_t bytes_;
  char* const workspaces_;
};

// Zeroes all of a head's slot that its task leaves out.
void clear_around(const BackwardJob& job, const BackwardTask& task) {
  const Span &q = task.sequence.q, &k = task.sequence.k;
  for (int64_t row = task.end_row; present(job.b.dq) && row < q.slot * job.group; ++row) {
    zero_row(job.b.dq, q.batch, task.kv_head * job.group + row % job.group,
             q.start + row / job.group);
  }
  for (const fmha_tensor* t : {&job.b.dk, &job.b.dv}) {
    for (const KeyRange keys : {KeyRange{0, task.keys.begin}, {task.keys.end, k.slot}}) {
      for (int64_t key = keys.begin; present(*t) && key < keys.end; ++key)
        zero_row(*t, k.batch, task.kv_head, k.start + key);
    }
  }
}

// False if the call was interrupted, after which those pieces may never finish.
bool wait_for_turn(fmha_call* call, const BackwardSchedule::Piece& piece) {
  for (const auto* earlier : piece.follows) {
    while (earlier && !earlier->done.load(std::memory_order_acquire)) {
      if (call->interrupted(call)) return false;
      std::this_thread::yield();
    }
  }
  return true;
}

template <class Real>
void add_splits(const BackwardSchedule::Join& join) {
  Real* const total = reinterpret_cast<Real*>(join.sums);
  const int64_t count = join.bytes / sizeof(Real);
  for (int64_t split = 1; split < join.splits; ++split) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) total[i] += total[split * count + i];
  }
}

// These are false when out of memory.
bool differentiate_inputs(BackwardJob job, const BackwardRoutines& routines,
                          BackwardSchedule& schedule) {
  int32_t workers = workers_for(job.call, schedule.multiply_adds());
  if (!schedule.cut(job, workers, routines.sum_bytes(job))) return false;
  const TaskQueue queue = schedule.queue(workers);
  workers = queue.workers;
  const Team team(job, routines.inputs, workers);
  if (!team.has_memory()) return false;

  using Step = BackwardSchedule::Step;
  queue.run(
      job.call, [&](int64_t index) { return schedule.step(job, index); },
      [&](const Step& step, const Step* next, int32_t worker) {
        if (step.piece && !wait_for_turn(job.call, *step.piece)) return;
        if (step.computes)
          team.run(step.task, worker, next && next->computes ? &next->task : nullptr);
        if (step.piece) {
          step.piece->done.store(true, std::memory_order_release);
        } else {
          clear_around(job, step.task);
        }
      });
  parallel_for(job.call, std::ssize(schedule.joins()), workers, [&](int64_t index, int32_t worker) {
    const BackwardSchedule::Join& join = schedule.joins()[index];
    job.a.lse.dtype == FMHA_FLOAT64 ? add_splits<double>(join) : add_splits<float>(join);
    team.run(join.closing, worker);
  });
  return true;
}

bool differentiate_bias(BackwardJob job, const BackwardRoutines& routines, double multiply_adds) {
  const int64_t* const shape = job.b.dbias.shape;
  if (shape[0] * shape[1] * shape[2] * shape[3] == 0) return true;
  int32_t workers = workers_for(job.call, multiply_adds);
  const int64_t kv_heads = shape[1] == 1 ? 1 : job.a.k.shape[1], width = job.tile.columns;
  const int64_t blocks = ceil_div(shape[3], width), columns = shape[0] * kv_heads * blocks;
  // No element's sum depends on how the positions are cut.
  constexpr int kMostRows = 256, kLeastRows = 32, kTasksPerWorker = 4;
  job.tile.rows = kMostRows;
  const int64_t even_share = ceil_div(shape[2], ceil_div(kTasksPerWorker * workers, columns));
  const int64_t group = std::max<int64_t>(job.group, 1);
  const int64_t rows = std::min<int64_t>(round_up(even_share * group, kLeastRows), kMostRows);
  const int64_t height = std::max<int64_t>(rows / group, 1), bands = ceil_div(shape[2], height);
  workers = int32_t(clamp_to(columns * bands, 1, workers));
  const Team team(job, routines.bias, workers);
  if (!team.has_memory()) return false;

  parallel_for(job.call, columns * bands, workers, [&](int64_t index, int32_t worker) {
    const int64_t key = index % blocks * width, position = index / blocks % bands * height;
    const int64_t plane = index / (blocks * bands);
    team.run({plane / kv_heads,
              plane % kv_heads,
              position,
              std::min(height, shape[2] - position),
              {key, std::min(key + width, shape[3])}},
             worker);
  });
  return true;
}

}  // namespace

fmha_status launch_backward(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                            fmha_message*) {
  const auto& routines = routines_of<BackwardRoutines>(kernel);
  const fmha_attention_backward& b = problem->attention_backward;
  BackwardJob job{attention_job(*problem, call, instance_of(kernel).tile), b};
  BackwardSchedule schedule;
  if (!schedule.read_sequences(job)) return FMHA_OUT_OF_MEMORY;
  const double work = schedule.multiply_adds();
  if (schedule.has_scores() && !summarise(job, routines.summarise_band, work, true))
    return FMHA_OUT_OF_MEMORY;

  const bool wants_inputs = present(b.dq) || present(b.dk) || present(b.dv);
  if (wants_inputs && !differentiate_inputs(job, routines, schedule)) return FMHA_OUT_OF_MEMORY;
  if (present(b.dbias) && !differentiate_bias(job, routines, work)) return FMHA_OUT_OF_MEMORY;
  if (present(b.dsinks)) {
    parallel_for(call, b.dsinks.shape[0], workers_for(call, work),
                 [&](int64_t head, int32_t) { routines.differentiate_sink(job, head); });
  }
  return FMHA_OK;
}

}  // namespace fmha::cpu
