// Choosing and launching the mma.sync kernels whose work the GPU schedules.
#include "schedule/launch.hpp"
#include "sm80/forward/launch.hpp"

namespace fmha::cuda::sm80::forward::serving {
namespace {

Pace scheduled_pace(const fmha_kernel* kernel, const Outline& o, float rows) {
  return pace_of(kernel, function_of(kernel, schedule::kAttendToMany), o, rows);
}

float estimate(const fmha_kernel* kernel, const Outline& o) {
  const float time = split_kv::estimate(kernel, o, scheduled_pace);
  // One that has only a decode tile must not take uneven prefills from the taller kernels.
  return has_function(kernel, schedule::kAttendToFew) ? schedule::estimate(o, time) : 2 * time;
}

}  // namespace

int32_t rate(const fmha_kernel* kernel, const fmha_problem* problem, const fmha_device_info* device,
             fmha_message* why) {
  if (!accept(kernel, *problem, why) || !schedule::accept_counts(problem->attention, why)) return 0;
  return rate_by(estimate, kernel, *problem, device);
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                   fmha_message* error) {
  Problem p;
  if (!stage(*problem, call, p)) return FMHA_OUT_OF_MEMORY;
  const int resident = function_of(kernel, schedule::kAttendToMany).resident_blocks;
  const schedule::Staffing many{.tile_rows = kernel->tile[0],
                                .group = p.heads_per_kv_head,
                                .workers = resident * call->device->multiprocessors,
                                .overhead_keys = 128,
                                .least_keys_log2 = 8};
  schedule::Launch scheduled(kernel, *problem, many, false, call);
  FMHA_TRY(scheduled.plan(p, error));
  if (scheduled.has_many_rows()) FMHA_TRY(scheduled.attend(schedule::kManyRows, error));
  return scheduled.finish(error);
}

}  // namespace fmha::cuda::sm80::forward::serving
