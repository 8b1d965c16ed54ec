#include "transfer.hpp"

#include <bit>

#include "fmha/tensor.hpp"
#include "host_copy.hpp"
#include "pinned.hpp"

namespace fmha::gpu {
namespace {

constexpr int64_t alignment = 256;
constexpr int64_t small_window = 512 << 10, large_window = 8 << 20;
constexpr size_t max_windows = 4;

int64_t window_for(int64_t bytes) {
  const int64_t spare = 16 * alignment;  // for the gaps between boxes
  const int64_t wanted = bytes < small_window ? bytes + spare : std::max(bytes / 4, small_window);
  return std::bit_ceil(static_cast<uint64_t>(std::min(wanted, large_window)));
}

bool suits_direct_copy(const Box& box) {
  constexpr int64_t min_row = 256;  // the GPU is slow at shorter ones
  return box.slack == 0 && box.bytes() >= min_direct_copy && box.collapsed().item >= min_row &&
         box.bytes() / count_copies(box) >= min_direct_copy;
}

// Joins two runs that only the same alignment gap separates on both sides.
bool extend(fmha_copy& copy, const fmha_copy& next) {
  const auto distance = [](const void* from, const void* to) {
    return reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from);
  };
  const size_t step = distance(copy.to, next.to);
  if (copy.rows != 1 || next.rows != 1 || step != distance(copy.from, next.from) ||
      step - copy.row_bytes >= alignment) {
    return false;
  }
  copy.row_bytes = step + next.row_bytes;
  return true;
}

constexpr int64_t slab_bytes = 512 << 10;

void send_through_slab(Gpu& gpu, const Box& box) {
  auto& [mutex, block, used] = gpu.slab;
  const std::lock_guard lock(mutex);
  if (block && used + box.bytes() > slab_bytes) {
    Handle sent = gpu.mark(nullptr);
    gpu.pinned.return_after(std::move(block), std::move(sent));
  }
  if (!block) {
    block = gpu.pinned.take(slab_bytes);
    used = 0;
  }
  const Relay relay = relay_through(block.get() + used, box, FMHA_TO_GPU);
  used += round_up(box.bytes(), alignment);
  copy_for_gpu({&relay.in, 1});
  gpu.copy(nullptr, relay.out, FMHA_TO_GPU);
}

}  // namespace

Transfer::Transfer(Gpu& gpu, fmha_direction direction, int64_t expected_bytes)
    : gpu_(gpu),
      direction_(direction),
      window_bytes_(window_for(expected_bytes)),
      marks_windows_(expected_bytes > window_bytes_) {}

Transfer::~Transfer() {
  for (const Window& window : windows_) gpu_.drain(window.stream);
}

void Transfer::queue(fmha_stream stream, std::span<const Box> boxes) {
  for (const Box& box : boxes) {
    if (suits_direct_copy(box) && is_pinned(gpu_, direction_ == FMHA_TO_GPU ? box.from : box.to)) {
      // Staged boxes on either side of this one must not be joined across it.
      flush();
      gpu_.copy(stream, box, direction_);
    } else {
      stage(stream, box);
    }
  }
  flush();
}

void Transfer::send(Gpu& gpu, fmha_stream stream, const Box& box) {
  if (!stream && box.bytes() <= slab_bytes / 4) return send_through_slab(gpu, box);
  Transfer transfer(gpu, FMHA_TO_GPU, box.bytes());
  transfer.marks_windows_ = true;
  // One part to a window: parts that shared one could be joined across bytes outside the box.
  cut(box, transfer.window_bytes_, [&](const Box& part) {
    transfer.stage(stream, part);
    transfer.flush();
    Window& window = transfer.windows_.back();
    gpu.pinned.return_after(std::move(window.block), std::move(window.done));
    transfer.windows_.pop_back();
  });
}

void Transfer::finish() {
  while (!windows_.empty()) retire_oldest(true);
}

void Transfer::collect() {
  while (!windows_.empty()) retire_oldest(false);
}

void Transfer::stage(fmha_stream stream, const Box& box) {
  if (box.bytes() == 0) return;
  cut(box, window_bytes_, [&](const Box& part) {
    // Parts keep their distance on the GPU modulo the alignment, so that their copies can join.
    int64_t offset = 0;
    if (filled_) {
      const fmha_copy& first = copies_.front();
      const char* gpu_side = direction_ == FMHA_TO_GPU ? part.to : part.from;
      const auto* origin =
          static_cast<const char*>(direction_ == FMHA_TO_GPU ? first.to : first.from);
      offset = filled_ + ((gpu_side - origin - filled_) & (alignment - 1));
    }
    if (offset + part.bytes() > window_bytes_) {
      flush();
      offset = 0;
    }
    if (!filled_) {
      if (windows_.size() == max_windows) retire_oldest(true);
      windows_.push_back({gpu_.pinned.take(window_bytes_), stream, {}, {}});
    }
    Window& window = windows_.back();
    const Relay relay = relay_through(window.block.get() + offset, part, direction_);
    window.host_copies.push_back(direction_ == FMHA_TO_GPU ? relay.in : relay.out);
    const size_t before = copies_.size();
    append_copies(direction_ == FMHA_TO_GPU ? relay.out : relay.in, direction_, copies_);
    if (before && copies_.size() == before + 1 && extend(copies_[before - 1], copies_.back())) {
      copies_.pop_back();
    }
    filled_ = offset + part.bytes();
  });
}

void Transfer::flush() {
  if (!filled_) return;
  Window& window = windows_.back();
  if (direction_ == FMHA_TO_GPU) copy_for_gpu(window.host_copies);
  for (const fmha_copy& copy : copies_) gpu_.call(&fmha_runtime::copy, window.stream, &copy);
  if (marks_windows_) window.done = gpu_.mark(window.stream);
  copies_.clear();
  filled_ = 0;
}

void Transfer::retire_oldest(bool wait) {
  const Window& window = windows_.front();
  if (wait && window.done) gpu_.call(&fmha_runtime::finish_event, window.done.get());
  if (wait && !window.done) gpu_.call(&fmha_runtime::finish_stream, window.stream);
  if (direction_ == FMHA_TO_HOST)
    (marks_windows_ ? copy_from_gpu : copy_on_host)(window.host_copies);
  windows_.erase(windows_.begin());
}

}  // namespace fmha::gpu
