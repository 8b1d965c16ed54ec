// Another library's OpenMP threads. They spin after each of its operations, on the cores that ours
// would need next, so a call on its arrays runs on them instead.
#pragma once

namespace fmha {

// By the names of GNU's runtime, which LLVM's and Intel's have too. All are null or none is.
struct OpenMp {
  void (*GOMP_parallel)(void (*body)(void*), void* data, unsigned threads,
                        unsigned flags) = nullptr;
  int (*omp_get_max_threads)() = nullptr;
  int (*omp_get_thread_num)() = nullptr;
};

// The runtime that a loaded shared library links to, if any.
OpenMp open_mp_of(const char* library_path);

// How many of its threads are to stand in for `wanted` of ours, or 0.
int threads_to_borrow(const OpenMp&, int wanted);

}  // namespace fmha
