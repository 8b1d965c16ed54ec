// Page-locked host memory that the user holds, and that a GPU copies without staging.
#pragma once

#include "gpu.hpp"

namespace fmha::gpu {

class PinnedMemory {
 public:
  PinnedMemory(const Device& device, size_t bytes);
  PinnedMemory(const PinnedMemory&) = delete;
  ~PinnedMemory();
  char* data() const { return block_.get(); }

 private:
  Gpu& gpu_;
  Block block_;
};

// False if the GPU cannot be started, as when it is too full: nothing can then be pinned for it.
bool can_pin(const Device& device);

// Whether the address lies in a PinnedMemory that this GPU's runtime made.
bool is_pinned(const Gpu& gpu, const void* address);

}  // namespace fmha::gpu
