// A problem on host arrays reaches a GPU in chunks. The cut depends on the problem and the device
// model alone, never on free memory or threads, so that the same call gives the same bits.
#pragma once

#include <algorithm>
#include <forward_list>
#include <vector>

#include "problem.hpp"

namespace fmha {

class AxisSet {
 public:
  AxisSet(std::initializer_list<Axis> axes) {
    for (const Axis axis : axes) add(axis);
  }
  void add(Axis axis) { bits_ |= 1u << int(axis); }
  bool has(Axis axis) const { return bits_ >> int(axis) & 1; }

 private:
  uint32_t bits_ = 0;
};

struct Range {
  int64_t first, count;
};

// A problem of its own, whose tensors are views of the caller's or of `indices`.
struct Chunk {
  Problem problem;
  std::forward_list<std::vector<int32_t>> indices;
  // If not empty, entry i of the chunk's Axis::kv_batch is this entry of the caller's.
  std::vector<int32_t> pages;

  explicit Chunk(const Problem& whole) : problem(whole) {}
  Chunk(Chunk&&) = default;

  // Narrows every tensor that has this axis, and moves the origin.
  void narrow(Axis axis, Range range);
};

// The size to aim for, of chunks that weigh `total` together and all need `repeated` bytes more.
double chunk_bytes(double total, double repeated, const fmha_device_info& device);

// What one line along a host tensor's last axis takes on the GPU. 0 if it is there already.
inline double line_bytes(const fmha_tensor& t, int last_axis) {
  return on_host(t) ? round_up(t.shape[last_axis] * element_size(t.dtype), 16) : 0;
}

// Calls `take` with even ranges of `count` things that weigh `bytes` together.
template <class Take>
void divide(int64_t count, double bytes, double target, const Take& take) {
  const auto parts = static_cast<int64_t>(std::clamp<double>(bytes / target + 0.5, 1, count));
  const int64_t step = ceil_div(count, parts);
  for (int64_t first = 0; first < count; first += step) {
    take(Range{first, std::min(step, count - first)});
  }
}

// For an operation whose work is spread evenly along `axes`. It cuts them in the order in which
// the first result has them.
std::vector<Chunk> split_evenly(const Problem&, AxisSet axes, const fmha_device_info&);

}  // namespace fmha
