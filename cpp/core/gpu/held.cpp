#include "held.hpp"

#include "transfer.hpp"

namespace fmha::gpu {
namespace {

// The runtime's copies run forwards.
void make_forwards(Box& box, fmha_direction direction) {
  for (Box::Axis& axis : std::span(box.axes, box.rank)) {
    if ((direction == FMHA_TO_HOST ? axis.from : axis.to) >= 0) continue;
    box.to += (axis.size - 1) * axis.to;
    box.from += (axis.size - 1) * axis.from;
    axis = {axis.size, -axis.to, -axis.from};
  }
}

bool may_overlap(const Box& box) {
  int64_t lowest = reinterpret_cast<intptr_t>(box.to) - reinterpret_cast<intptr_t>(box.from);
  int64_t highest = lowest;
  for (const Box::Axis& axis : std::span(box.axes, box.rank)) {
    for (const int64_t stride : {axis.to, -axis.from}) {
      (stride < 0 ? lowest : highest) += (axis.size - 1) * stride;
    }
  }
  return lowest < box.item && highest > -box.item;
}

// Asking about the default stream is an error while a stream that blocks it is capturing.
bool capturing(const Gpu& gpu, fmha_stream stream) { return stream && gpu.is_capturing(stream); }

}  // namespace

DeviceMemory::DeviceMemory(const Device& device, size_t wanted, bool brief)
    : gpu_(Gpu::of(device)), brief_(brief) {
  const Entered entered(gpu_);
  const size_t bytes = std::max<size_t>(wanted, 1);
  data_ = brief ? gpu_.allocate_on(nullptr, bytes) : gpu_.memory.allocate(bytes);
}

DeviceMemory::~DeviceMemory() {
  gpu_.if_alive([&] {
    if (!brief_) return gpu_.runtime.release(data_);
    // The other stream may be gone by now, and releasing is the runtime's way to wait for them all.
    if (shared_) gpu_.runtime.release(gpu_.memory.allocate(1));
    gpu_.runtime.release_on(nullptr, data_);
  });
}

void copy_array(const Device& device, Box box, fmha_direction direction) {
  if (box.bytes() == 0) return;
  Gpu& gpu = Gpu::of(device);
  const Entered entered(gpu);
  make_forwards(box, direction);
  if (direction == FMHA_TO_GPU) {
    Transfer::send(gpu, nullptr, box);
  } else if (direction == FMHA_TO_HOST) {
    Transfer down(gpu, direction, box.bytes());
    down.queue(nullptr, {&box, 1});
    down.finish();
    gpu.call(&fmha_runtime::finish_stream, nullptr);
  } else if (may_overlap(box)) {
    const DeviceMemory between(device, box.bytes(), true);
    const Relay relay = relay_through(between.data(), box, direction);
    gpu.copy(nullptr, relay.in, direction);
    gpu.copy(nullptr, relay.out, direction);
  } else {
    gpu.copy(nullptr, box, direction);
  }
}

void order_streams(const Device& device, fmha_stream ahead, fmha_stream waiting) {
  if (ahead == waiting) return;
  Gpu& gpu = Gpu::of(device);
  const Entered entered(gpu);
  if (capturing(gpu, ahead) == capturing(gpu, waiting)) gpu.order(ahead, waiting);
}

void order_call_after(const Device& device, fmha_stream ahead, fmha_stream call) {
  const Gpu& gpu = Gpu::of(device);
  const Entered entered(gpu);
  if (capturing(gpu, ahead) && !capturing(gpu, call)) {
    fail(ErrorKind::value,
         "an array's current stream is capturing a graph, and this call would run outside it; "
         "expected stream= to name a stream of that capture");
  }
  order_streams(device, ahead, call);
}

bool finish_unless_capturing(const Device& device, fmha_stream stream) {
  const Gpu& gpu = Gpu::of(device);
  bool in_graph = false;
  gpu.if_alive([&] {
    in_graph = capturing(gpu, stream);
    if (!in_graph) gpu.drain(stream);
  });
  return !in_graph;
}

Milestone::Milestone(const Device& device, fmha_stream stream) : gpu_(Gpu::of(device)) {
  const Entered entered(gpu_);
  if (!gpu_.is_capturing(stream)) event_ = gpu_.mark(stream);
}

Milestone::~Milestone() {
  if (gpu_.inherited()) event_.release();
}

bool Milestone::reached() const noexcept {
  bool pending = false;
  if (!event_) return true;
  gpu_.if_alive([&] {
    int32_t done = 0;
    gpu_.call(&fmha_runtime::query_event, event_.get(), &done);
    pending = !done;
  });
  return !pending;
}

}  // namespace fmha::gpu
