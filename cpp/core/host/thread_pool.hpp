// The process's worker threads: started on demand, asleep when idle, rebuilt after fork.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include "float_mode.hpp"
#include "fmha/plugin.h"
#include "open_mp.hpp"

namespace fmha {

// Lets the calling thread look for Ctrl-C while it works, and tells the workers.
class Interruption {
 public:
  explicit Interruption(bool (*poll)()) : poll_(poll) {}
  // Cheap, and for any thread. Only the thread that made this object ever polls.
  bool check();
  bool happened() const { return happened_.load(std::memory_order_relaxed); }
  FloatMode callers_mode() const { return callers_mode_; }

 private:
  bool (*poll_)();
  std::thread::id owner_ = std::this_thread::get_id();
  FloatMode callers_mode_ = float_mode();  // polling runs the caller's signal handlers
  int64_t next_poll_ = 0;
  std::atomic<bool> happened_{false};
};

// See fmha_call::parallel_for. The caller is worker 0, and does all the work itself when no other
// thread is free or can be started. Tasks must not throw. `borrowed` needs an `interruption`.
void parallel_for(int64_t count, int workers, fmha_task task, void* context,
                  Interruption* interruption = nullptr, const OpenMp* borrowed = nullptr);

}  // namespace fmha
