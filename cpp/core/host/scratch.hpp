// Working memory for one CPU launch, reused by the thread's next launch.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <vector>

namespace fmha {

class HostScratch {
 public:
  HostScratch() = default;
  HostScratch(const HostScratch&) = delete;
  ~HostScratch();

  // Aligned to 256 bytes. Null if there is no room.
  void* take(size_t bytes) noexcept;

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  struct Block {
    std::unique_ptr<void, Free> memory;
    size_t bytes = 0;
  };

  // Borrowed whole, since a signal handler may start another launch on this thread.
  static thread_local std::vector<Block> kept_;
  std::vector<Block> blocks_;
  size_t used_ = 0;
};

}  // namespace fmha
