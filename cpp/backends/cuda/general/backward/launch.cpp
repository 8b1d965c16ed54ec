// Choosing and launching the general backward kernels.
#include "gradients/launch.hpp"

#include <algorithm>

namespace fmha::cuda::general::backward {

int32_t rate(const fmha_kernel* kernel, const fmha_problem* problem, const fmha_device_info*,
             fmha_message* why) {
  if (!gradients::accept_counts(problem->attention_backward, why)) return 0;
  return 30 + is_for_hopper(kernel);
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                   fmha_message* error) {
  const auto [rows, keys, channels] = kernel->tile;
  const fmha_attention& a = problem->attention;
  const int slices = ceil_div(std::max<int64_t>({a.q.shape[3], a.v.shape[3], 1}), channels);
  const gradients::SweepShape shape{Tokens::kKeys, keys, rows, slices, 2 * channels, channels};
  return gradients::launch(kernel, *problem, {rows, keys}, shape, call, error);
}

}  // namespace fmha::cuda::general::backward
