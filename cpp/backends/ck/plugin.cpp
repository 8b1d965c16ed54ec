#include <cstring>

#include "fmha/message.hpp"
#include "runtime/hip_runtime.hpp"
#include "runtime/other_runtime.hpp"
#include "shared/compiled.hpp"

namespace {

int32_t runs_on(const fmha_kernel* kernel, const fmha_device_info* device, fmha_message* why) {
  if (std::strcmp(kernel->arch, device->arch) == 0) return 1;
  return FMHA_DECLINE(why, "compiled for %s, and the device is %s", kernel->arch, device->arch);
}

}  // namespace

const fmha_plugin* fmha_plugin_entry() {
  using namespace fmha::ck;
  static const fmha_plugin plugin{.abi_version = FMHA_ABI_VERSION,
                                  .backend = "ck",
                                  .platform = "rocm",
                                  .kernels = refusing_foreign_memory(kernels()),
                                  .kernel_count = kernels().size(),
                                  .runs_on = runs_on,
                                  .runtime = hip_runtime(),
                                  .rates_no_contents = 0};
  return &plugin;
}
