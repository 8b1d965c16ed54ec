#include "runtime/hip_library.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <string>

#include "fmha/message.hpp"

namespace fmha::ck {
namespace {

constexpr const char* kNames[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"};

void* open_library(fmha_message* problem) {
  // A framework's own copy comes first, since its streams and memory mean nothing to another.
  for (const char* name : kNames) {
    if (void* library = dlopen(name, RTLD_NOW | RTLD_NOLOAD)) return library;
  }
  const char* configured = std::getenv("ROCM_PATH");
  const std::string rocm =
      std::string(configured && *configured ? configured : "/opt/rocm") + "/lib/";
  say(problem,
      "no HIP runtime: libamdhip64.so (ROCm 6 or 7) is neither on the library path nor in %s; "
      "to use a framework's copy, import that first",
      rocm.c_str());
  for (const std::string& folder : {std::string(), rocm}) {
    for (const char* name : kNames) {
      const std::string path = folder + name;
      if (void* library = dlopen(path.c_str(), RTLD_NOW)) return library;
      const std::string reason = dlerror();
      const bool absent = reason.starts_with(path + ": cannot open");
      if (!absent) say(problem, "%s failed to load: %s", path.c_str(), reason.c_str());
    }
  }
  return nullptr;
}

HipLibrary load() {
  HipLibrary functions;
  void* library = open_library(&functions.problem);
  if (!library) return functions;
  functions.problem = {};
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (!function) say(&functions.problem, "the HIP runtime lacks %s: ROCm 6 or 7 is needed", name);
  };
#define FMHA_FIND(name, ...) find(functions.name, #name);
  FMHA_FIND(hipGetErrorName)
  FMHA_HIP_FUNCTIONS(FMHA_FIND)
#undef FMHA_FIND
  return functions;
}

}  // namespace

const HipLibrary& hip() {
  static const HipLibrary library = load();
  return library;
}

fmha_status check(hipError_t result, const char* function, fmha_message* error) {
  if (result == hipSuccess) return FMHA_OK;
  say(error, "%s failed with %s (%d)", function, hip().hipGetErrorName(result), int(result));
  // Otherwise the next library to look would take the error for its own.
  (void)hip().hipGetLastError();
  return result == hipErrorOutOfMemory ? FMHA_OUT_OF_MEMORY : FMHA_DEVICE_ERROR;
}

}  // namespace fmha::ck
