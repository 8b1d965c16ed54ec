// Choosing and launching the general matrix products.
#include "host/matmul.hpp"

namespace fmha::cuda::general::matmul {

int32_t rate(const fmha_kernel* kernel, const fmha_problem*, const fmha_device_info*,
             fmha_message*) {
  return 10 + is_for_hopper(kernel);
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                   fmha_message* error) {
  const fmha_matmul& m = problem->matmul;
  return enqueue(function_of(kernel), tile_grid(kernel, m), &m, call, error);
}

}  // namespace fmha::cuda::general::matmul
