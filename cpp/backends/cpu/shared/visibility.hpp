// Which keys a row sees. Lengths, windows, ranges and masks all become one bit for each key.
#pragma once

#include "shared/ranges.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// The bits for `keys` in the word that starts at key `first`.
FMHA_INLINE uint64_t bits_between(KeyRange keys, int64_t first) {
  const auto from = [](int64_t bit) {
    return -uint64_t{bit < 64} << (greater<int64_t>(bit, 0) & 63);
  };
  return from(keys.begin - first) & ~from(keys.end - first);
}

template <class Integer>
inline uint64_t positive_bits(const char* row, int64_t stride, int count) {
  const auto* from = reinterpret_cast<const Integer*>(row);
  uint8_t positive[kKeysPerWord] = {};
  if (stride == 1 && count == kKeysPerWord) {
    for (int i = 0; i < kKeysPerWord; ++i) positive[i] = from[i] > 0;
  } else {
    for (int i = 0; i < count; ++i) positive[i] = from[i * stride] > 0;
  }
  return nonzero_bytes(positive);
}

FMHA_INLINE uint64_t mask_bits(const fmha_tensor& mask, const char* row, int count) {
  const int64_t stride = mask.stride[3];
  switch (mask.dtype) {
    case FMHA_INT8: return positive_bits<int8_t>(row, stride, count);
    case FMHA_INT16: return positive_bits<int16_t>(row, stride, count);
    case FMHA_INT32: return positive_bits<int32_t>(row, stride, count);
    case FMHA_INT64: return positive_bits<int64_t>(row, stride, count);
    case FMHA_BOOL:
    case FMHA_UINT8:
      if (stride == 1 && count == kKeysPerWord) return nonzero_bytes(row);
      return positive_bits<uint8_t>(row, stride, count);
    case FMHA_UINT16: return positive_bits<uint16_t>(row, stride, count);
    case FMHA_UINT32: return positive_bits<uint32_t>(row, stride, count);
    case FMHA_UINT64: return positive_bits<uint64_t>(row, stride, count);
    default: __builtin_unreachable();
  }
}

FMHA_INLINE uint64_t bits_equal_to(Real wanted, const Real* values, int count) {
  uint64_t bits = 0;
  for (int j = 0; j < count; j += kLanes)
    bits |= uint64_t{bits_of(load(values + j) == wanted)} << j;
  return bits;
}

// The task's keys that are in the window of any row from `first` to `last`, and of every one.
FMHA_INLINE KeyRange keys_in_any_window(const fmha_attention& a, const Task& task, Row first,
                                        Row last) {
  return overlap(task.keys, keys_in_window(a, position_of(task, first), position_of(task, last),
                                           task.keys.end));
}
FMHA_INLINE KeyRange keys_in_every_window(const fmha_attention& a, const Task& task, Row first,
                                          Row last) {
  return overlap(task.keys, {position_of(task, last) - a.window_left,
                             position_of(task, first) + a.window_right + 1});
}

// Sets bits[i] to those of `keys` that are in the window of row i, in the word from key `first`.
inline void survey_windows(const fmha_attention& a, const Task& task, const Row* rows, int count,
                           KeyRange keys, int64_t first, uint64_t* bits) {
  keys = overlap(keys, {first, first + kKeysPerWord});
  const uint64_t in_range = bits_between(keys, first);
  const int64_t left = position_of(task, {}) - a.window_left;
  const int64_t right = position_of(task, {}) + a.window_right + 1;
  if (contains(keys_in_every_window(a, task, rows[0], rows[count - 1]), keys)) {
    for (int i = 0; i < count; ++i) bits[i] = in_range;
  } else {
#pragma omp simd
    for (int i = 0; i < count; ++i) {
      bits[i] = in_range & bits_between({rows[i].index + left, rows[i].index + right}, first);
    }
  }
}

// From a bit for each entry of `width` keys to one for each key, in the word from key `first`.
FMHA_INLINE uint64_t widened(uint64_t entries, int64_t first_entry, int64_t width, int64_t first) {
  uint64_t bits = 0;
  for (; entries; entries &= entries - 1) {
    const int64_t begin = (first_entry + __builtin_ctzll(entries)) * width;
    bits |= bits_between({begin, begin + width}, first);
  }
  return bits;
}

// Then clears those that the mask hides.
inline void apply_mask(const AttentionJob& job, const Task& task, const Row* rows, int count,
                       KeyRange keys, int64_t first, uint64_t* bits) {
  keys = overlap(keys, {first, first + kKeysPerWord});
  if (is_empty(keys)) return;
  const auto [height, width] = job.a.mask_block;
  const KeyRange entries =
      width == 1 ? keys : KeyRange{keys.begin / width, ceil_div(keys.end, width)};
  const RowAddresses mask = pair_rows(job.a.mask, job, task, entries.begin);
  const char* known_row = nullptr;
  uint64_t known = 0;
  for (int i = 0; i < count; ++i) {
    const char* row = mask[height == 1 ? rows[i] : Row{rows[i].index / height, rows[i].head}];
    if (row != known_row) {
      known = mask_bits(job.a.mask, known_row = row, int(entries.end - entries.begin));
      known =
          width == 1 ? known << (keys.begin - first) : widened(known, entries.begin, width, first);
    }
    bits[i] &= known;
  }
}

// And those that lie in none of the row's ranges, of which `outline` tells the ones that matter.
FMHA_NOINLINE void apply_ranges(const AttentionJob& job, const Task& task, const Row* rows,
                                int count, const RangeOutline& outline, int64_t first,
                                uint64_t* bits) {
  const KeyRange word{first, first + kKeysPerWord};
  if (outline.shows_all(word)) return;
  const uint32_t reaching = outline.ranges_that_reach(word);
  uint64_t seen = 0;
  for (int i = 0; i < count; ++i) {
    const bool is_as_last =
        i > 0 && rows[i].index == rows[i - 1].index && !job.a.key_ranges.stride[1];
    if (!is_as_last) seen = 0;
    for (uint32_t left = is_as_last ? 0 : reaching; left; left &= left - 1) {
      seen |= bits_between(range_of(job, task, rows[i], __builtin_ctz(left)), first);
    }
    bits[i] &= seen;
  }
}

// Hides the lanes in which `words` and `bit` have nothing in common.
FMHA_INLINE Vec hide_unless(Vec scores, Words words, Words bit) {
  return (words & bit) != 0 ? scores : splat(-kInfinity);
}

}  // namespace fmha::cpu::FMHA_VARIANT
