// Choosing and launching the general attention kernels.
#include "split_kv/launch.hpp"

namespace fmha::cuda::general::forward {

// Tall tiles are the faster, unless their rows would stay empty.
int32_t rate(const fmha_kernel* kernel, const fmha_problem* problem, const fmha_device_info*,
             fmha_message* why) {
  if (!split_kv::accept_counts(problem->attention, why)) return 0;
  const int rows = kernel->tile[0];
  const bool fills_half = 2 * split_kv::typical_rows(problem->attention) > rows;
  return 30 + (fills_half ? rows : -rows) / 16 * 5 + is_for_hopper(kernel);
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                   fmha_message* error) {
  return split_kv::launch(kernel, problem, call, error);
}

}  // namespace fmha::cuda::general::forward
