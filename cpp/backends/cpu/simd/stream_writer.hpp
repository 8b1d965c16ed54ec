// Writing past the cache, which saves reading the lines that are filled.
#pragma once

#include "simd/vector.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// Such stores are slow unless they fill a whole line at once, and NumPy aligns its arrays to only
// 16 bytes. So bytes are gathered in a buffer, at the place in a line that they will have.
class StreamWriter {
 public:
#ifdef FMHA_X86_PREFIX
  static constexpr bool kIsAvailable = true;
#else
  static constexpr bool kIsAvailable = false;
#endif

  static int64_t buffer_bytes(int64_t most_at_once) { return kBatch + most_at_once + kCacheLine; }

  // The buffer starts a line.
  explicit StreamWriter(char* buffer) : buffer_(buffer) {}

  // What is put next goes to this address.
  void seek(char* to) {
    if (to == line_ + end_) return;
    finish();
    begin_ = end_ = reinterpret_cast<uintptr_t>(to) % kCacheLine;
    line_ = to - begin_;
  }

  FMHA_INLINE char* place_to_put() const { return buffer_ + end_; }

  FMHA_INLINE void advance(int bytes) {
    end_ += bytes;
    if (end_ >= kBatch) write_whole_lines();
  }

  // Writes the rest, before any store that tells another thread that the work is done.
  void finish() {
    if (end_ >= kCacheLine) write_whole_lines();
    if (end_ > begin_) std::memcpy(line_ + begin_, buffer_ + begin_, end_ - begin_);
    begin_ = end_;
#ifdef FMHA_X86_PREFIX
    _mm_sfence();
#endif
  }

 private:
  static constexpr int kBatch = 512;

  FMHA_INLINE void write_whole_lines() {
    const int whole = end_ / kCacheLine * kCacheLine;
    if (begin_) std::memcpy(line_ + begin_, buffer_ + begin_, kCacheLine - begin_);
    for (int at = begin_ ? kCacheLine : 0; at < whole; at += sizeof(Vec)) {
#ifdef FMHA_X86_PREFIX
      FMHA_X86(stream)(reinterpret_cast<Real*>(line_ + at), load(buffer_ + at));
#else
      store(line_ + at, load(buffer_ + at));
#endif
    }
    std::memcpy(buffer_, buffer_ + whole, kCacheLine);
    line_ += whole, end_ -= whole, begin_ = 0;
  }

  char* const buffer_;
  char* line_ = nullptr;     // where the buffer's first byte belongs
  int begin_ = 0, end_ = 0;  // of what the buffer holds
};

}  // namespace fmha::cpu::FMHA_VARIANT
