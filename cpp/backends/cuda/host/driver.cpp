#include "host/driver.hpp"

#include <dlfcn.h>

#include <utility>

#include "fmha/message.hpp"

#define FMHA_QUOTE(name) #name

namespace fmha::cuda {

Driver driver;

namespace {

// The first branch of Linux drivers for a version of CUDA, or 0 if that is not known here.
int first_driver_for(int version) {
  constexpr std::pair<int, int> known[] = {{12000, 525}, {12080, 570}, {12090, 575}, {13000, 580}};
  for (const auto& [cuda, branch] : known) {
    if (cuda == version) return branch;
  }
  return 0;
}

fmha_status load(fmha_message* error) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    say(error, "no NVIDIA driver (%s)", dlerror());
    return FMHA_DEVICE_ERROR;
  }
  const char* missing = nullptr;
#define FMHA_RESOLVE(name)                                                                 \
  driver.name = reinterpret_cast<decltype(driver.name)>(dlsym(library, FMHA_QUOTE(name))); \
  if (!driver.name) missing = #name;
  FMHA_DRIVER_FUNCTIONS(FMHA_RESOLVE)

  // Machine code runs on every driver of its major version.
  if (!driver_supports(CUDA_VERSION / 1000 * 1000, "this library", error)) return FMHA_DEVICE_ERROR;
  if (missing) {
    say(error, "the NVIDIA driver lacks %s; update it", missing);
    return FMHA_DEVICE_ERROR;
  }
  return check(driver.cuInit(0), "starting the NVIDIA driver", error);
}

}  // namespace

fmha_status open_driver(fmha_message* error) {
  static fmha_message reason;
  static const fmha_status status = load(&reason);
  if (status && error) *error = reason;
  return status;
}

bool driver_supports(int version, const char* user, fmha_message* why) {
  int found = 0;
  if (driver.cuDriverGetVersion) driver.cuDriverGetVersion(&found);
  if (found >= version) return true;
  char advice[48] = "";
  if (const int branch = first_driver_for(version)) {
    snprintf(advice, sizeof advice, ": install driver %d or later", branch);
  }
  say(why, "the NVIDIA driver supports CUDA %d.%d, but %s needs CUDA %d.%d%s", found / 1000,
      found % 1000 / 10, user, version / 1000, version % 1000 / 10, advice);
  return false;
}

fmha_status report(CUresult result, const char* action, fmha_message* error) {
  const char *name = nullptr, *text = nullptr;
  driver.cuGetErrorName(result, &name);
  driver.cuGetErrorString(result, &text);
  say(error, "%s: %s (%s)", action, text ? text : "unknown error", name ? name : "no code");
  return result == CUDA_ERROR_OUT_OF_MEMORY ? FMHA_OUT_OF_MEMORY : FMHA_DEVICE_ERROR;
}

int device_attribute(int device, CUdevice_attribute attribute) {
  CUdevice handle;
  int value = 0;
  if (driver.cuDeviceGet(&handle, device) == CUDA_SUCCESS) {
    driver.cuDeviceGetAttribute(&value, attribute, handle);
  }
  return value;
}

}  // namespace fmha::cuda
