// Which keys each row of a sequence sees: causal masks and windows about any diagonal.
#pragma once

#include "shared/device/sequence.hpp"

namespace fmha::ck {

struct Range {
  int begin, end;  // never less than `begin`

  __device__ bool is_empty() const { return begin == end; }
  __device__ bool has(int i) const { return uint32_t(i - begin) < uint32_t(end - begin); }
  __device__ Range within(Range other) const {
    const int first = max(begin, other.begin);
    return {first, max(first, min(end, other.end))};
  }
};

// Row i stands at key position i + diagonal, and sees keys i + first to i + last.
struct Band {
  int rows, keys;
  int diagonal, first, last;

  __device__ Band(const fmha_attention& a, const Sequence& sequence)
      : rows(sequence.queries.length),
        keys(sequence.keys.length),
        diagonal(uniform(diagonal_of(a, sequence.number, rows, keys))),
        first(within_reach(diagonal - a.window_left)),
        last(within_reach(diagonal + a.window_right)) {}

  // The keys that any of some rows sees, and the rows that see any of some keys.
  __device__ Range keys_of(Range some) const {
    return clipped(some.begin + first, some.end + last, keys);
  }
  __device__ Range rows_of(Range some) const {
    return clipped(some.begin - last, some.end - first, rows);
  }

  __device__ bool shows_all(Range some_rows, Range some_keys) const {
    return some_rows.end <= rows && some_keys.begin >= some_rows.end - 1 + first &&
           some_keys.end <= min(some_rows.begin + last + 1, keys);
  }

 private:
  // Moved any further than this, every row stays on the same side of every key.
  __device__ int within_reach(int64_t shift) const { return clamp_to(shift, -rows, keys); }

  __device__ static Range clipped(int begin, int end, int count) {
    begin = min(max(begin, 0), count);
    return {begin, min(max(end, begin), count)};
  }
};

}  // namespace fmha::ck
