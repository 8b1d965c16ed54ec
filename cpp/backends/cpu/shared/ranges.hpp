// What the key ranges of some rows come to, so that keys that none sees cost nothing, and keys that
// all see need no hiding.
#pragma once

#include "shared/rows.hpp"

namespace fmha::cpu::FMHA_VARIANT {

FMHA_INLINE KeyRange range_of(const AttentionJob& job, const Task& task, Row row, int range) {
  return key_range_of(job.a, task.sequence.index, head_of(job, task, row), row.index, range,
                      task.sequence.k.length);
}

// Neighbouring rows are alike in their first ranges, their second, and so on, or it spares little.
class RangeOutline {
 public:
  FMHA_NOINLINE void survey(const AttentionJob& job, const Task& task, const Row* rows, int count) {
    ranges_ = range_count(job.a);
    for (int r = 0; r < ranges_; ++r) {
      any_[r] = kNone, every_[r] = {0, FMHA_MAX_LENGTH};
      for (int i = 0; i < count; ++i) {
        const KeyRange keys = range_of(job, task, rows[i], r);
        widen(any_[r], keys);
        every_[r] = overlap(every_[r], keys);
      }
    }
  }

  void add(const RangeOutline& other) {
    for (int r = 0; r < ranges_; ++r) {
      widen(any_[r], other.any_[r]);
      every_[r] = overlap(every_[r], other.every_[r]);
    }
  }

  // `keys` from the first that a row may see to the last.
  KeyRange trim(KeyRange keys) const {
    KeyRange seen = kNone;
    for (int r = 0; r < ranges_; ++r) widen(seen, overlap(keys, any_[r]));
    return seen;
  }

  // A bit for each range in which some row may have one of `keys`.
  uint32_t ranges_that_reach(KeyRange keys) const {
    uint32_t bits = 0;
    for (int r = 0; r < ranges_; ++r) bits |= uint32_t{!is_empty(overlap(keys, any_[r]))} << r;
    return bits;
  }

  bool shows_all(KeyRange keys) const {
    for (int r = 0; r < ranges_; ++r) {
      if (contains(every_[r], keys)) return true;
    }
    return false;
  }

 private:
  static constexpr KeyRange kNone{FMHA_MAX_LENGTH, 0};

  FMHA_INLINE static void widen(KeyRange& hull, KeyRange keys) {
    if (!is_empty(keys)) hull = {lesser(hull.begin, keys.begin), greater(hull.end, keys.end)};
  }

  int ranges_;
  KeyRange any_[FMHA_MAX_KEY_RANGES], every_[FMHA_MAX_KEY_RANGES];
};

}  // namespace fmha::cpu::FMHA_VARIANT
