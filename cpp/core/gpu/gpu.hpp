// One GPU's runtime, with the memory, streams and events that calls on it share.
#pragma once

#include "box.hpp"
#include "device.hpp"
#include "errors.hpp"
#include "pool.hpp"
#include "shortage.hpp"

namespace fmha::gpu {

// Never destroyed: at exit the vendor's runtime may be gone before we are.
class Gpu {
 public:
  static Gpu& of(const Device& device);

  // `gpu.call(&fmha_runtime::copy, stream, &copy)` throws if the runtime reports an error.
  template <class Function, class... Arguments>
  void call(Function fmha_runtime::* function, Arguments... arguments) const {
    fmha_message error;
    error.text[0] = '\0';
    const fmha_status status = (runtime.*function)(arguments..., &error);
    if (status != FMHA_OK) check(status, error);
  }

  // For `runtime.release_on` to free. Gives up pooled memory before it fails.
  void* allocate_on(fmha_stream stream, size_t bytes);

  // Queues the runtime's copies as they are, with no staging.
  void copy(fmha_stream stream, const Box& box, fmha_direction direction) const;

  // An event that happens once the work now on `stream` has.
  Handle mark(fmha_stream stream);
  // Later work on `waiting` starts after the work now on `ahead`.
  void order(fmha_stream ahead, fmha_stream waiting);
  // For unwinding: waits for the stream and ignores its errors.
  void drain(fmha_stream stream) const noexcept;
  bool is_capturing(fmha_stream stream) const;

  // In a child of the process that started the GPU, where the runtime must not be called.
  bool inherited() const;
  // For destructors: acts with the device entered, unless it is inherited or has shut down.
  template <class Action>
  void if_alive(const Action& action) const noexcept;

  const Device& device;
  const fmha_runtime& runtime;
  Shelf streams, events, timed_events;
  Pool memory, pinned;
  Shortage for_host_calls, for_scratch;
  // Small uploads on the default stream fill this block in turn, and so share one event.
  struct {
    std::mutex mutex;
    Block block;
    int64_t used = 0;
  } slab;

 private:
  explicit Gpu(const Device& device);
  const int process_;
  Gpu* next_ = nullptr;
};

// Makes a GPU current for this thread, and then restores the caller's.
class Entered {
 public:
  explicit Entered(const Gpu& gpu) : gpu_(gpu) {
    gpu.call(&fmha_runtime::enter, gpu.device.info.index, &previous_);
  }
  Entered(const Entered&) = delete;
  ~Entered() { gpu_.runtime.leave(previous_); }

 private:
  const Gpu& gpu_;
  intptr_t previous_ = 0;
};

template <class Action>
void Gpu::if_alive(const Action& action) const noexcept {
  if (inherited()) return;
  try {
    const Entered entered(*this);
    action();
  } catch (const std::exception&) {  // what the runtime held has gone with it
  }
}

}  // namespace fmha::gpu
