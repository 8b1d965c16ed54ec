// What a mask or a bias does to a tile of scores: filling in a Summary, and consulting it.
#pragma once

#include "shared/visibility.hpp"

namespace fmha::cpu::FMHA_VARIANT {

FMHA_INLINE uint8_t effect_of_row(const fmha_tensor& t, const char* row, int count) {
  const uint64_t all = bits_between({0, count}, 0);
  if (!is_float(t.dtype)) {
    const uint64_t visible = mask_bits(t, row, count);
    return (visible ? kShows : 0) | (visible != all ? kAlters : 0);
  }
  Real values[kKeysPerWord];
  read_any_row({t.dtype, count, t.stride[3]}, row, values);
  return (bits_equal_to(-kInfinity, values, count) != all ? kShows : 0) |
         (all & ~bits_equal_to(0, values, count) ? kAlters : 0);
}

// Fills in one row of tiles.
inline void summarise_band(const AttentionJob& job, const fmha_tensor& t, const Summary& summary,
                           int64_t band) {
  const int64_t first_row = band % summary.shape[2] * kSummaryRows, pair = band / summary.shape[2];
  const int64_t sequence = pair / summary.shape[1];
  const int64_t q_len =
      job.is_batch_invariant ? query_span(job.a, sequence).length : job.a.max_q_len;
  const int64_t kv_len =
      job.is_batch_invariant ? key_span(job.a, sequence).length : job.a.max_kv_len;
  const int64_t end_row = t.stride[2] ? lesser(first_row + kSummaryRows, q_len) : 1;
  const int64_t words = summary.shape[3],
                word_bytes = kKeysPerWord * t.stride[3] * element_size(t.dtype);
  const int64_t keys = t.stride[3] ? kv_len : 1;
  uint8_t* const effects = summary.effects + band * words;
  std::memset(effects, 0, words);
  for (int64_t i = first_row; i < end_row; ++i) {
    const char* row = address_of(t, sequence, pair % summary.shape[1], i);
    for (int64_t word = 0; word * kKeysPerWord < keys; ++word) {
      if (effects[word] == (kShows | kAlters)) continue;
      const int count = int(lesser<int64_t>(kKeysPerWord, keys - word * kKeysPerWord));
      effects[word] |= effect_of_row(t, row + word * word_bytes, count);
    }
  }
}

// The Effect bits of a mask or a bias on the rows from `first` to `last`, in one word of keys.
FMHA_INLINE int effect_of(const fmha_tensor& t, const Summary& summary, const AttentionJob& job,
                          const Task& task, Row first, Row last, int64_t word) {
  if (!present(t)) return kShows;
  if (!summary.effects) return kShows | kAlters;
  const int64_t* shape = summary.shape;
  const auto place = [&](int axis, int64_t index) { return shape[axis] > 1 ? index : 0; };
  const int64_t head = place(0, task.sequence.index) * shape[1] + place(1, head_of(job, task, {}));
  int effect = 0;
  for (int64_t h = head; h <= head + place(1, job.group - 1); ++h) {
    const uint8_t* column = summary.effects + h * shape[2] * shape[3] + place(3, word);
    for (int64_t i = place(2, first.index / kSummaryRows); i <= place(2, last.index / kSummaryRows);
         ++i) {
      effect |= column[i * shape[3]];
    }
  }
  return effect;
}

}  // namespace fmha::cpu::FMHA_VARIANT
