// How many threads a CPU call may use.
#pragma once

#include <cstdint>
#include <string>

namespace fmha {

constexpr int max_threads = 1024;

int thread_count();
void set_thread_count(int64_t count);

// The cores that cgroup quotas grant this process, rounded up, or 0 without a quota. `root`
// stands before /proc and /sys.
int cgroup_cores(const std::string& root);

}  // namespace fmha
