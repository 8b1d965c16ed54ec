// Where each sequence lies and which keys its rows see. Every value read from an index array is
// clamped, so a bad or changing array cannot lead outside a tensor.
#pragma once

#include "fmha/tensor.hpp"

namespace fmha {

FMHA_INLINE int64_t load_index(const fmha_tensor& t, int64_t i0, int64_t i1 = 0, int64_t i2 = 0,
                               int64_t i3 = 0) {
  const int64_t offset = offset_of(t, i0, i1, i2, i3);
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
  if (t.dtype == FMHA_INT64) return static_cast<const int64_t*>(t.data)[offset];
  return static_cast<const int32_t*>(t.data)[offset];
#else
  // Atomic, so that the compiler cannot read it again after it has been clamped.
  return __atomic_load_n(static_cast<const int32_t*>(t.data) + offset, __ATOMIC_RELAXED);
#endif
}

// Positions [start, start + length) of one batch entry count; the rest of the slot is padding.
struct Span {
  int64_t batch, start, length, slot;
};

FMHA_INLINE Span span_of(const fmha_tensor& starts, const fmha_tensor& lengths, int64_t sequence,
                         int64_t positions, int64_t max_length) {
  Span span{sequence, 0, 0, positions};
  if (present(starts)) {
    span.batch = 0;
    span.start = clamp_to(load_index(starts, sequence), 0, positions);
    span.slot = clamp_to(load_index(starts, sequence + 1), span.start, positions) - span.start;
  }
  const int64_t length = present(lengths) ? load_index(lengths, sequence) : span.slot;
  span.length = clamp_to(length, 0, span.slot < max_length ? span.slot : max_length);
  return span;
}

FMHA_INLINE Span query_span(const fmha_attention& a, int64_t sequence) {
  return span_of(a.seqstart_q, a.q_eff_lens, sequence, a.q.shape[2], a.max_q_len);
}

// With a page table only the length has meaning: page_of finds the keys.
FMHA_INLINE Span key_span(const fmha_attention& a, int64_t sequence) {
  const int64_t pages = present(a.page_table) ? a.page_table.shape[1] : 1;
  return span_of(a.seqstart_k, a.kv_eff_lens, sequence, pages * a.k.shape[2], a.max_kv_len);
}

// The pool page that holds a sequence's keys from `page * page size` on.
FMHA_INLINE int64_t page_of(const fmha_attention& a, int64_t sequence, int64_t page) {
  return clamp_to(load_index(a.page_table, sequence, page), 0, a.k.shape[0] - 1);
}

// Within these, every row is nearer to every key than FMHA_UNBOUNDED.
FMHA_INLINE int64_t least_q_offset(int64_t kv_len) { return kv_len - FMHA_MAX_LENGTH; }
FMHA_INLINE int64_t greatest_q_offset(int64_t q_len) { return FMHA_MAX_LENGTH - q_len; }

// Row i stands at key position i + diagonal, which may be far outside the keys on either side.
FMHA_INLINE int64_t diagonal_of(const fmha_attention& a, int64_t sequence, int64_t q_len,
                                int64_t kv_len) {
  if (!present(a.q_offset)) return a.top_left ? a.offset : kv_len - q_len;
  return clamp_to(load_index(a.q_offset, sequence), least_q_offset(kv_len),
                  greatest_q_offset(q_len));
}

struct KeyRange {
  int64_t begin, end;
};

// The keys in the window of any row at positions first to last, inclusive.
FMHA_INLINE KeyRange keys_in_window(const fmha_attention& a, int64_t first, int64_t last,
                                    int64_t kv_len) {
  const int64_t begin = clamp_to(first - a.window_left, 0, kv_len);
  return {begin, clamp_to(last + a.window_right + 1, begin, kv_len)};
}

constexpr fmha_block kOnePair{1, 1};
FMHA_INLINE bool is_one_pair(fmha_block block) { return block.rows == 1 && block.keys == 1; }

// A row sees only keys that are in one of so many ranges.
FMHA_INLINE int range_count(const fmha_attention& a) { return int(a.key_ranges.shape[3] / 2); }

FMHA_INLINE KeyRange key_range_of(const fmha_attention& a, int64_t sequence, int64_t head,
                                  int64_t row, int range, int64_t kv_len) {
  const int64_t start = load_index(a.key_ranges, sequence, head, row, 2 * range);
  const int64_t stop = load_index(a.key_ranges, sequence, head, row, 2 * range + 1);
  const int64_t begin = clamp_to(start, 0, kv_len);
  return {begin, clamp_to(stop, begin, kv_len)};
}

}  // namespace fmha
