// The back end as the core sees it.
#include "shared/instance.hpp"

namespace fmha::cpu {

static int32_t runs_on(const fmha_kernel* kernel, const fmha_device_info*, fmha_message* why) {
  return can_run(instance_of(kernel).isa, why);
}

}  // namespace fmha::cpu

const fmha_plugin* fmha_cpu_plugin(void) {
  static const auto kernels = fmha::cpu::generated_kernels();
  static const fmha_plugin plugin{.abi_version = FMHA_ABI_VERSION,
                                  .backend = "cpu",
                                  .platform = "cpu",
                                  .kernels = kernels.data(),
                                  .kernel_count = kernels.size(),
                                  .runs_on = fmha::cpu::runs_on,
                                  .runtime = nullptr,
                                  .rates_no_contents = 1};
  return &plugin;
}
