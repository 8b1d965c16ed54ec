#include <cstdlib>
#include <cstring>

#include "host/driver.hpp"
#include "host/kernels.hpp"
#include "host/runtime.hpp"

namespace fmha::cuda {
namespace {

int32_t runs_on(const fmha_kernel* kernel, const fmha_device_info* device, fmha_message* why) {
  // Hopper's own instructions exist on no other card, older or newer.
  const bool exact = !strcmp(kernel->arch, "sm90");
  const int needed = atoi(kernel->arch + 2), found = atoi(device->arch + 2);
  if (exact ? found == needed : found >= needed) {
    // A later generation runs the PTX, which no driver older than its compiler can read.
    const bool has_machine_code = found / 10 == needed / 10;
    return (has_machine_code || driver_supports(CUDA_VERSION, "its PTX for this card", why)) &&
           fits_shared_memory(kernel, device, why);
  }
  return FMHA_DECLINE(why, "needs %s%s, and %s is %s", kernel->arch, exact ? "" : " or newer",
                      device->name, device->arch);
}

}  // namespace
}  // namespace fmha::cuda

const fmha_plugin* fmha_plugin_entry() {
  using namespace fmha::cuda;
  static const fmha_plugin plugin{.abi_version = FMHA_ABI_VERSION,
                                  .backend = "cuda",
                                  .platform = "cuda",
                                  .kernels = kernels().data(),
                                  .kernel_count = kernels().size(),
                                  .runs_on = runs_on,
                                  .runtime = &runtime,
                                  .rates_no_contents = 1};
  return &plugin;
}
