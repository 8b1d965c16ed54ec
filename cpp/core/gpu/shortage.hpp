// Remembers that a GPU had no room, since asking again and failing can cost more than a call.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>

#include "errors.hpp"

namespace fmha::gpu {

class Shortage {
 public:
  bool lasts() {
    if (until_.load(std::memory_order_relaxed) == Clock::time_point{}) return false;
    if (Clock::now() < until_.load()) return true;
    until_ = Clock::time_point{};
    return false;
  }

  // False if `action` ran out of memory, or was left out because that happened lately. The pause
  // is in proportion to the time lost, so failures take at most a tenth of a program's time.
  template <class Action>
  bool attempt(const Action& action) {
    if (lasts()) return false;
    const Clock::time_point start = Clock::now();
    try {
      action();
      return true;
    } catch (const Error& error) {
      if (error.kind != ErrorKind::memory) throw;
      const Clock::time_point end = Clock::now();
      until_ = end + std::min<Clock::duration>(10 * (end - start), std::chrono::seconds(10));
      return false;
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  std::atomic<Clock::time_point> until_{};
};

}  // namespace fmha::gpu
