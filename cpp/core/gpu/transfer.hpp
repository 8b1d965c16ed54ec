// Moves boxes across the bus in one direction. Pageable memory passes through a few pinned windows:
// the host's threads fill or empty one while the GPU copies another.
#pragma once

#include "box.hpp"
#include "gpu.hpp"

namespace fmha::gpu {

// A pinned array is copied where it lies from this size on, since each copy costs microseconds.
inline constexpr int64_t min_direct_copy = 64 << 10;

class Transfer {
 public:
  // `expected_bytes`, over all calls of `queue`, sizes the windows.
  Transfer(Gpu& gpu, fmha_direction direction, int64_t expected_bytes);
  Transfer(const Transfer&) = delete;
  ~Transfer();

  // The host's side must be left alone until the stream has finished, as a pinned array is copied
  // where it lies. A download is complete only after `finish`.
  void queue(fmha_stream stream, std::span<const Box> boxes);
  // Waits for the windows in flight.
  void finish();
  // As `finish`, for a caller that has itself waited for the streams.
  void collect();

  // An upload that does not wait for the stream, and after which the host's side may be reused.
  static void send(Gpu& gpu, fmha_stream stream, const Box& box);

 private:
  struct Window {
    Block block;
    fmha_stream stream;
    Handle done;                   // null in a short transfer, which waits for the stream instead
    std::vector<Box> host_copies;  // between the block and the caller's memory
  };

  void stage(fmha_stream stream, const Box& box);
  void flush();
  void retire_oldest(bool wait);

  Gpu& gpu_;
  const fmha_direction direction_;
  const int64_t window_bytes_;
  bool marks_windows_;
  std::vector<Window> windows_;  // oldest first; the last is being filled while `filled_` is not 0
  int64_t filled_ = 0;
  std::vector<fmha_copy> copies_;  // of the window being filled
};

}  // namespace fmha::gpu
