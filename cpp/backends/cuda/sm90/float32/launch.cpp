// Choosing and launching the float32 attention kernels on tensor cores.
#include "split_kv/launch.hpp"

namespace fmha::cuda::sm90::float32 {
namespace {

Pace pace_of(const fmha_kernel* kernel, const Outline& o, float rows) {
  if (const float blocks = function_of(kernel).resident_blocks; blocks > 1) {
    return {.launch = 2300, .job = 5000, .step = 2650, .lone_step = 6000, .jobs_at_once = blocks};
  }
  if (const int chunk = kernel->tile[2]; chunk < kernel->head_dim) {
    const int chunks = ceil_div(std::max(o.d, o.dv), chunk);
    const int blocks = chunks == 7 ? 8 : chunks;  // see exchange.cuh
    const float step = rows > 64 ? 9900 : 7600;
    return {.launch = 2300,
            .job = 6500,
            .step = step,
            .lone_step = step,
            .jobs_at_once = 1,
            .waste = 1.f / blocks,
            .blocks_per_job = blocks};
  }
  const float step = kernel->head_dim > 128 ? 10500
                     : rows > 64            ? 950 + 50 * kernel->head_dim
                                            : 600 + 40 * kernel->head_dim;
  return {.launch = 2300, .job = 5700, .step = step, .lone_step = step, .jobs_at_once = 1};
}

}  // namespace

int32_t rate(const fmha_kernel* kernel, const fmha_problem* problem, const fmha_device_info* device,
             fmha_message* why) {
  const int most_blocks = kernel->head_dim / kernel->tile[2];
  if (most_blocks > 1 && !split_kv::accept_counts(problem->attention, why, most_blocks)) return 0;
  return split_kv::rate<pace_of>(kernel, *problem, device, why);
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                   fmha_message* error) {
  return split_kv::launch(kernel, *problem, pace_of, call, error);
}

}  // namespace fmha::cuda::sm90::float32
