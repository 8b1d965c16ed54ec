// Fetching rows into the cache while the products keep the arithmetic busy.
#pragma once

#include "simd/strided.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// 0 for a row that is too scattered to be worth fetching.
FMHA_INLINE int bytes_to_fetch(RowFormat format) {
  return format.contiguous() ? format.count * element_size(format.dtype) : 0;
}

FMHA_INLINE void fetch_line(const char* address) { __builtin_prefetch(address, 0, 2); }

FMHA_INLINE void fetch(const char* row, int bytes) {
  for (int offset = 0; offset < bytes; offset += kCacheLine) fetch_line(row + offset);
}

// Into the first-level cache, for a loop with too little arithmetic to hide the second's delay.
FMHA_INLINE void fetch_near(const char* row, int bytes) {
  for (int offset = 0; offset < bytes; offset += kCacheLine) __builtin_prefetch(row + offset, 0, 3);
}

// Rows to fetch a few lines at a time. It drops what it has no room for.
class FetchQueue {
 public:
  void clear() { next_ = count_ = lines_ = lines_per_step_ = 0, at_ = end_ = nullptr; }

  void add(const char* first_row, int64_t pitch, int64_t rows, int64_t bytes) {
    if (count_ == kCapacity || rows <= 0 || bytes == 0) return;
    if (pitch == bytes) bytes *= rows, rows = 1;
    const int64_t skew = reinterpret_cast<uintptr_t>(first_row) % kCacheLine;
    runs_[count_++] = {first_row - skew, pitch, rows, bytes + skew};
    lines_ += int(rows * ceil_div(bytes + skew, kCacheLine));
  }

  void spread_over(int steps) { lines_per_step_ = int(ceil_div(lines_, greater(steps, 1))); }

  FMHA_INLINE void step() {
    const char* at = at_;
    for (int left = lines_per_step_; left > 0; --left, at += kCacheLine) {
      if (at >= end_) {
        if (next_ == count_) return clear();
        Run& run = runs_[next_];
        at = run.row;
        end_ = at + run.bytes;
        run.row += run.pitch;
        next_ += --run.rows == 0;
      }
      fetch_line(at);
    }
    at_ = at;
  }

 private:
  static constexpr int kCapacity = 64;
  struct Run {
    const char* row;
    int64_t pitch, rows, bytes;
  };

  const char *at_ = nullptr, *end_ = nullptr;
  int next_ = 0, count_ = 0, lines_ = 0, lines_per_step_ = 0;
  Run runs_[kCapacity];
};

// A product takes one step for each register tile.
struct Lookahead {
  FetchQueue for_panel, for_block;

  FMHA_INLINE void step() {
    for_panel.step();
    for_block.step();
  }
};

}  // namespace fmha::cpu::FMHA_VARIANT
