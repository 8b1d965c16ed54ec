#include "pool.hpp"

#include <algorithm>
#include <bit>

#include "errors.hpp"

namespace fmha::gpu {
namespace {

// Powers of two while blocks are small, then steps of an eighth, so that sizes recur.
size_t size_class(size_t bytes) {
  constexpr size_t smallest = 16 << 10, large = 8 << 20;
  if (bytes <= large) return std::bit_ceil(std::max(bytes, smallest));
  const size_t step = std::bit_floor(bytes) / 8;
  return (bytes + step - 1) / step * step;
}

}  // namespace

void ReturnToShelf::operator()(void* handle) const {
  const std::lock_guard lock(shelf->mutex_);
  shelf->idle_.push_back(handle);
}

Handle Shelf::take() {
  void* handle = nullptr;
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    handle = idle_.back();
    idle_.pop_back();
    return {handle, {this}};
  }
  fmha_message error{};
  check(kind_ == Kind::stream ? runtime_.create_stream(&handle, &error)
                              : runtime_.create_event(kind_ == Kind::timed_event, &handle, &error),
        error);
  return {handle, {this}};
}

void ReturnToPool::operator()(char* memory) const {
  {
    const std::lock_guard lock(pool->mutex_);
    // A block over the limit goes first, so that it does not flush the others on its way out.
    pool->idle_.insert(bytes > pool->idle_limit_ ? pool->idle_.begin() : pool->idle_.end(),
                       {memory, bytes});
    pool->idle_bytes_ += bytes;
  }
  pool->trim_to(pool->idle_limit_);
}

Block Pool::take(size_t wanted) {
  const size_t bytes = size_class(wanted);
  do {
    if (char* memory = reuse(bytes)) return {memory, {this, bytes}};
  } while (reclaim_oldest());
  return {allocate(bytes), {this, bytes}};
}

char* Pool::allocate(size_t bytes) {
  const auto allocate = kind_ == Kind::device ? runtime_.allocate : runtime_.allocate_pinned;
  void* memory = nullptr;
  fmha_message error{};
  fmha_status status = allocate(bytes, &memory, &error);
  if (status == FMHA_OUT_OF_MEMORY && trim()) status = allocate(bytes, &memory, &error);
  check(status, error);
  return static_cast<char*>(memory);
}

void Pool::return_after(Block block, Handle event) {
  const std::lock_guard lock(mutex_);
  busy_bytes_ += block.get_deleter().bytes;
  busy_.push_back({std::move(block), std::move(event)});
}

char* Pool::reuse(size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto found = std::find_if(idle_.rbegin(), idle_.rend(),
                                  [&](const Idle& idle) { return idle.bytes == bytes; });
  if (found == idle_.rend()) return nullptr;
  char* memory = found->memory;
  idle_.erase(std::next(found).base());
  idle_bytes_ -= bytes;
  return memory;
}

// Waits only when the host has run so far ahead of the GPU that the busy blocks pass the limit.
bool Pool::reclaim_oldest() {
  std::unique_lock lock(mutex_);
  if (busy_.empty()) return false;
  fmha_message ignored;
  int32_t done = 0;
  if (runtime_.query_event(busy_.front().event.get(), &done, &ignored) != FMHA_OK) return false;
  if (!done && busy_bytes_ <= idle_limit_) return false;
  const Busy oldest = std::move(busy_.front());
  busy_.pop_front();
  busy_bytes_ -= oldest.block.get_deleter().bytes;
  lock.unlock();
  if (!done) runtime_.finish_event(oldest.event.get(), &ignored);
  return true;
}

bool Pool::trim_to(size_t limit) {
  for (bool released = false;; released = true) {
    std::unique_lock lock(mutex_);
    if (idle_bytes_ <= limit) return released;
    const Idle oldest = idle_.front();
    idle_.erase(idle_.begin());
    idle_bytes_ -= oldest.bytes;
    lock.unlock();
    (kind_ == Kind::device ? runtime_.release : runtime_.release_pinned)(oldest.memory);
  }
}

}  // namespace fmha::gpu
