#include "pinned.hpp"

#include <map>

namespace fmha::gpu {
namespace {

struct Registry {
  struct Range {
    const char* begin;
    Platform platform;
  };
  std::mutex mutex;
  std::map<const char*, Range, std::less<>> by_end;
};

Registry& registry() {
  static auto* const never_destroyed = new Registry;
  return *never_destroyed;
}

const char* end_of(const Block& block) { return block.get() + block.get_deleter().bytes; }

}  // namespace

PinnedMemory::PinnedMemory(const Device& device, size_t bytes) : gpu_(Gpu::of(device)) {
  const Entered entered(gpu_);
  Block block = gpu_.pinned.take(bytes);
  const std::lock_guard lock(registry().mutex);
  registry().by_end[end_of(block)] = {block.get(), device.place.platform};
  block_ = std::move(block);
}

PinnedMemory::~PinnedMemory() {
  if (!gpu_.inherited()) {
    const std::lock_guard lock(registry().mutex);
    registry().by_end.erase(end_of(block_));
  }
  gpu_.if_alive([&] { block_.reset(); });
  block_.release();
}

bool can_pin(const Device& device) {
  bool started = false;
  Gpu::of(device).if_alive([&] { started = true; });
  return started;
}

bool is_pinned(const Gpu& gpu, const void* address) {
  const auto* byte = static_cast<const char*>(address);
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().by_end.upper_bound(byte);
  return found != registry().by_end.end() && !std::less<>()(byte, found->second.begin) &&
         found->second.platform == gpu.device.place.platform;
}

}  // namespace fmha::gpu
