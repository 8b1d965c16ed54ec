// Dividing a worker's workspace.
#pragma once

#include "simd/variant.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// With a null base it only measures.
class Arena {
 public:
  explicit Arena(char* base) : base_(reinterpret_cast<uintptr_t>(base)) {}

  template <class T = Real>
  T* take(int64_t count) {
    const uintptr_t start = base_ + used_;
    used_ += round_up(count * sizeof(T), kCacheLine);
    return reinterpret_cast<T*>(start);
  }
  // In whole pages, so that one worker's prefetches do not steal another's lines.
  size_t bytes() const { return round_up(used_, 4096); }

 private:
  uintptr_t base_;
  size_t used_ = 0;
};

// The bytes that a worker needs for a `Kernel`, whose constructor takes its buffers from an arena.
template <class Kernel, class Job>
size_t workspace_bytes(const Job& job) {
  Arena arena(nullptr);
  const Kernel kernel(job, arena);
  return arena.bytes();
}

// A pitch of an odd number of cache lines spreads a column over all of the cache's sets.
FMHA_INLINE constexpr int pitch_for(int64_t count) {
  constexpr int kLine = kCacheLine / sizeof(Real);
  return int(ceil_div(count, kLine) | 1) * kLine;
}

}  // namespace fmha::cpu::FMHA_VARIANT
