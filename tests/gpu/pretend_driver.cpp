// Prints why the CUDA back end would refuse a driver or a card, or nothing if it would not.
// Arguments: the driver's version as CUDA_VERSION is written, a kernel's arch and the card's.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "host/kernels.hpp"

static int version;

static int give_version(int* found) { return *found = version, 0; }
static int succeed() { return 0; }

// These take the place of the C library's, so no real driver is opened.
void* dlopen(const char*, int) noexcept { return &version; }
void* dlsym(void*, const char* name) noexcept {
  return strcmp(name, "cuDriverGetVersion") ? reinterpret_cast<void*>(succeed)
                                            : reinterpret_cast<void*>(give_version);
}

std::span<const fmha_kernel> fmha::cuda::kernels() { return {}; }

int main(int, char** arguments) {
  version = atoi(arguments[1]);
  fmha_kernel kernel{};
  kernel.arch = arguments[2];
  const void* const no_functions[] = {nullptr};
  kernel.instance = no_functions;
  fmha_device_info card{};
  strcpy(card.arch, arguments[3]);
  fmha_message why{};
  int32_t count = 0;
  const fmha_plugin* plugin = fmha_plugin_entry();
  if (plugin->runtime->device_count(&count, &why) == FMHA_OK) plugin->runs_on(&kernel, &card, &why);
  fputs(why.text, stdout);
}
