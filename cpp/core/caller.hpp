// What a language's runtime does for a call. One that gives every result needs none of it.
#pragma once

#include "problem/arguments.hpp"

namespace fmha {

class Caller {
 public:
  // Memory for a result that was not given or is indirect. The device has been chosen.
  virtual void* allocate(int row, const Array& fresh);
  // The last step before the kernel's work is queued or begun.
  virtual void before_running() {}
  // Between these two nothing above is asked for, so other threads may have the runtime. A call
  // may return or throw without the second.
  virtual void begin_long_work() {}
  virtual void end_long_work() {}
};

}  // namespace fmha
