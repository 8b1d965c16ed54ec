// GPU memory that the user holds, and the order of work on arrays that other libraries hold.
#pragma once

#include "box.hpp"
#include "gpu.hpp"

namespace fmha::gpu {

// Work on this memory is ordered on the default stream.
class DeviceMemory {
 public:
  // Memory that is `brief` comes and goes without waiting for the GPU.
  DeviceMemory(const Device& device, size_t bytes, bool brief);
  DeviceMemory(const DeviceMemory&) = delete;
  ~DeviceMemory();
  char* data() const { return static_cast<char*>(data_); }
  // Another stream may use it from now on, so freeing it has to wait for the GPU.
  void share() { shared_ = true; }

 private:
  Gpu& gpu_;
  const bool brief_;
  bool shared_ = false;
  void* data_ = nullptr;
};

// Queued on the default stream; only a download waits for it. The host's side of an upload may be
// reused at once, and the two sides of a copy within the GPU may overlap.
void copy_array(const Device& device, Box box, fmha_direction direction);

// Later work on `waiting` starts after the work now on `ahead`. Does nothing if just one of them is
// capturing a graph, since work inside a graph and work outside it cannot wait for each other.
void order_streams(const Device& device, fmha_stream ahead, fmha_stream waiting);

// As `order_streams`, but refuses a call that would run at once while its arrays are being
// captured, and so be missing from the graph.
void order_call_after(const Device& device, fmha_stream ahead, fmha_stream call);

// Waits for the stream, or returns false at once if it is capturing a graph.
bool finish_unless_capturing(const Device& device, fmha_stream stream);

// Tells when the work that is now on a stream has finished.
class Milestone {
 public:
  Milestone(const Device& device, fmha_stream stream);
  Milestone(const Milestone&) = delete;
  ~Milestone();
  bool reached() const noexcept;

 private:
  Gpu& gpu_;
  Handle event_;  // null on a capturing stream, where nothing runs
};

}  // namespace fmha::gpu
