#include "thread_count.hpp"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "errors.hpp"
#include "fmha/tensor.hpp"

namespace fmha {
namespace {

std::atomic<int> chosen_count{0}, default_count{0};

// A child is often given its own affinity or environment before its first call.
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { default_count = 0; });

int affinity_cores() {
#ifdef __linux__
  cpu_set_t sets[8];  // room for 8,192 CPUs
  if (sched_getaffinity(0, sizeof sets, sets) == 0) return CPU_COUNT_S(sizeof sets, sets);
#endif
  return std::max(1u, std::thread::hardware_concurrency());
}

int tighter(int a, int b) { return a && b ? std::min(a, b) : a + b; }

// One cgroup's own quota, in either version's files. "max" and -1 mean that there is none.
int quota_in(const std::string& folder) {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? clamp_to(ceil_div(quota, period), 1, max_threads) : 0;
}

// Every ancestor's quota binds too. In a container only the mount's root may exist.
int quota_along(const std::string& mount, std::string path) {
  int cores = quota_in(mount);
  for (; path.size() > 1 && path[0] == '/'; path.resize(path.rfind('/'))) {
    cores = tighter(cores, quota_in(mount + path));
  }
  return cores;
}

int count_from_surroundings() {
  if (const char* text = std::getenv("FMHA_NATIVE_NUM_THREADS"); text && *text) {
    char* end = nullptr;
    const long count = std::strtol(text, &end, 10);
    if (*end || count < 1 || count > max_threads) {
      fail(ErrorKind::value, "FMHA_NATIVE_NUM_THREADS is '", text,
           "'; expected an integer from 1 to ", max_threads);
    }
    return count;
  }
  const int cores = std::min(tighter(affinity_cores(), cgroup_cores("")), max_threads);
  // This one is shared with other libraries: it may be a list, or meant for a larger machine.
  const char* openmp = std::getenv("OMP_NUM_THREADS");
  return tighter(cores, openmp ? clamp_to(std::strtol(openmp, nullptr, 10), 0, cores) : 0);
}

}  // namespace

int cgroup_cores(const std::string& root) {
  const std::string mounts = root + "/sys/fs/cgroup";
  int cores = 0;
  std::ifstream memberships(root + "/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {  // "4:cpu,cpuacct:/a/b" or "0::/a/b"
    const size_t first = line.find(':'), second = line.find(':', first + 1);
    if (second == line.npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    const std::string path = line.substr(second + 1);
    if (controllers.empty()) {
      cores = tighter(cores, quota_along(mounts, path));
    } else if (join(",", controllers, ",").find(",cpu,") != line.npos) {
      cores = tighter(cores, quota_along(mounts + "/cpu", path));
      cores = tighter(cores, quota_along(mounts + "/" + controllers, path));
    }
  }
  return cores;
}

int thread_count() {
  if (const int count = chosen_count.load(std::memory_order_relaxed)) return count;
  if (const int count = default_count.load(std::memory_order_relaxed)) return count;
  return default_count = count_from_surroundings();
}

void set_thread_count(int64_t count) {
  if (count < 1 || count > max_threads) {
    fail(ErrorKind::value, "n is ", count, "; expected a thread count from 1 to ", max_threads);
  }
  chosen_count = static_cast<int>(count);
}

}  // namespace fmha
