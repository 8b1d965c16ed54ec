// A GPU library that can be listed but not run. STUB_GPU names the arch of its one device.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "fmha/plugin.h"

namespace {

fmha_status device_count(int32_t* count, fmha_message*) {
  *count = std::getenv("STUB_GPU") != nullptr;
  return FMHA_OK;
}

fmha_status describe(int32_t index, fmha_device_info* info, fmha_message*) {
  *info = {.index = index, .name = "Stub GPU"};
  std::snprintf(info->arch, sizeof info->arch, "%s", std::getenv("STUB_GPU"));
  return FMHA_OK;
}

int32_t runs_on(const fmha_kernel* kernel, const fmha_device_info* device, fmha_message* why) {
  std::strcpy(why->text, "wrong arch");
  return !std::strcmp(kernel->arch, device->arch) || !std::strcmp(kernel->arch, "sm80");
}

const fmha_runtime runtime{device_count, describe};
const fmha_attention_dtypes none{};
const fmha_kernel kernel{.name = "stub_" ARCH,
                         .arch = ARCH,
                         .op = FMHA_OP_ATTENTION,
                         .dtype = FMHA_FLOAT16,
                         .dtypes = &none,
                         .pipeline = "qr"};
const fmha_plugin plugin{ABI,      "stub", ARCH[0] == 'g' ? "rocm" : "cuda", &kernel, 1, runs_on,
                         &runtime, 0};

}  // namespace

extern "C" const fmha_plugin* fmha_plugin_entry() { return &plugin; }
