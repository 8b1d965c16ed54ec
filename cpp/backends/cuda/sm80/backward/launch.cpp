// Choosing and launching the mma.sync backward kernels.
#include "gradients/launch.hpp"

#include <algorithm>

#include "sm80/shared/limits.hpp"

namespace fmha::cuda::sm80::backward {

int32_t rate(const fmha_kernel* kernel, const fmha_problem* problem, const fmha_device_info*,
             fmha_message* why) {
  if (!gradients::accept_for_tensor_cores(kernel, *problem, why) ||
      !accept_all_with_channels(
          problem->attention_backward,
          [&](const char* name, const fmha_tensor& t) { return accept_stride(name, t, why); })) {
    return 0;
  }
  return 180 + gradients::fit_of(kernel) + 2 * is_for_hopper(kernel);
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                   fmha_message* error) {
  const int rows = kernel->tile[0], keys = kernel->tile[1];
  // As in recipe.py: a warp holds up to 128 channels of 16 keys.
  const int sharers = function_of(kernel, gradients::kFirstSweep).threads / 32 / (keys / 16);
  const int channels = std::min(kernel->head_dim, 128 * sharers);
  const int slices = kernel->head_dim / channels;
  const gradients::SweepShape shape{Tokens::kKeys, keys, rows, slices, 2 * channels, channels};
  return gradients::launch(kernel, *problem, gradients::kTensorCoreBiasTile, shape, call, error);
}

}  // namespace fmha::cuda::sm80::backward
