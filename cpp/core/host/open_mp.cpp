#include "open_mp.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <string>

namespace fmha {
namespace {

// Whether this process was forked and has not started another program since: PF_FORKNOEXEC, in the
// seventh field after the name.
bool began_by_fork() {
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  unsigned flags = 0;
  std::sscanf(line.c_str() + line.rfind(')') + 1, "%*s %*s %*s %*s %*s %*s %u", &flags);
  return flags & 0x40;
}

// GNU's runtime then waits for ever for the threads that the parent had.
bool is_forked = began_by_fork();
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { is_forked = true; });

}  // namespace

OpenMp open_mp_of(const char* library_path) {
  void* const library = dlopen(library_path, RTLD_LAZY | RTLD_NOLOAD);
  const auto find = [&]<class Function>(Function& function, const char* name) {
    return (function = reinterpret_cast<Function>(dlsym(library, name))) != nullptr;
  };
  OpenMp found;
  const bool is_whole = library && find(found.GOMP_parallel, "GOMP_parallel") &&
                        find(found.omp_get_max_threads, "omp_get_max_threads") &&
                        find(found.omp_get_thread_num, "omp_get_thread_num");
  return is_whole ? found : OpenMp{};
}

int threads_to_borrow(const OpenMp& runtime, int wanted) {
  if (!runtime.GOMP_parallel || is_forked) return 0;
  // Half is enough, since such a library may count cores where we count their hardware threads.
  const int team = runtime.omp_get_max_threads();
  return team > 1 && 2 * team >= wanted ? std::min(team, wanted) : 0;
}

}  // namespace fmha
