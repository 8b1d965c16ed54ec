// The search for a negative value in a signed mask. An additive mask cast to integers would
// otherwise hide exactly the wrong keys.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "host/thread_count.hpp"
#include "steps.hpp"

namespace fmha::attention {
namespace {

constexpr int64_t task_entries = 1 << 18;

// 0 if there is none.
template <class Integer>
int64_t first_negative(const Integer* entries, int64_t count, int64_t stride) {
  if (stride < 0) return first_negative(entries + (count - 1) * stride, count, -stride);
  int64_t index = 0;
  Integer signs = 0;
  if (stride == 1) {
    typedef Integer Vector __attribute__((vector_size(16)));
    constexpr int lanes = sizeof(Vector) / sizeof(Integer);
    Vector all{}, some;
#pragma GCC unroll 4
    for (; index < count / lanes * lanes; index += lanes) {
      std::memcpy(&some, entries + index, sizeof some);
      all |= some;
    }
    for (int lane = 0; lane < lanes; ++lane) signs |= all[lane];
  }
#pragma GCC unroll 4
  for (; index < count; ++index) signs |= entries[index * stride];
  for (index = 0; signs < 0 && index < count; ++index) {
    if (const Integer value = entries[index * stride]; value < 0) return value;
  }
  return 0;
}

// What a sequence can see: of each line i, the entries from i + low up to i + high.
struct Band {
  int64_t lines, length, low, high;

  Band transposed() const { return {length, lines, 1 - high, 1 - low}; }

  // The entries of any line from `first` to `last`.
  KeyRange entries(int64_t first, int64_t last) const {
    last = std::min(last, lines - 1);
    if (last < first) return {0, 0};
    return {clamp_to(first + low, 0, length), clamp_to(last + high, 0, length)};
  }
};

// Lines are rows or columns, whichever lie closer together in memory.
template <class Integer>
class Search {
 public:
  Search(const fmha_attention& a, int64_t distinct_sequences, Interruption& interruption)
      : a_(a), interruption_(interruption), distinct_sequences_(distinct_sequences) {
    const int64_t down = std::abs(a.mask.stride[2]), across = std::abs(a.mask.stride[3]);
    by_columns_ = down && (!across || down < across);
    line_stride_ = a.mask.stride[by_columns_ ? 3 : 2];
    stride_ = a.mask.stride[by_columns_ ? 2 : 3];
    const Band widest = by_lines(whole(a.max_q_len, a.max_kv_len));
    lines_ = line_stride_ ? widest.lines : 1;
    width_ = stride_ ? widest.length : 1;
    if (follows_window_) width_ = std::min(width_, a.window_left + a.window_right + 1);
    lines_per_task_ = clamp_to(task_entries / width_, 1, most_lines);
  }

  int64_t run() {
    const int64_t planes = (a_.mask.stride[0] ? a_.sequences : 1) * heads();
    const bool is_large = double(planes) * lines_ * width_ > 4 * task_entries;
    const fmha_task task = [](void* self, int64_t index, int32_t) {
      static_cast<Search*>(self)->search_block(index);
    };
    parallel_for(planes * blocks(), is_large ? thread_count() : 1, task, this, &interruption_);
    return found_;
  }

 private:
  static constexpr int64_t most_lines = 256;

  int64_t heads() const { return a_.mask.stride[1] ? a_.mask.shape[1] : 1; }
  int64_t blocks() const { return ceil_div(lines_, lines_per_task_); }

  Band by_lines(Band by_rows) const { return by_columns_ ? by_rows.transposed() : by_rows; }

  Band whole(int64_t rows, int64_t keys) const {
    return {ceil_div(rows, a_.mask_block.rows), ceil_div(keys, a_.mask_block.keys), -FMHA_UNBOUNDED,
            FMHA_UNBOUNDED};
  }

  Band band_of(int64_t sequence) const {
    if (!knows_lengths_) return by_lines(whole(a_.max_q_len, a_.max_kv_len));
    const int64_t rows = query_span(a_, sequence).length, keys = key_span(a_, sequence).length;
    if (!follows_window_) return by_lines(whole(rows, keys));
    const int64_t diagonal = diagonal_of(a_, sequence, rows, keys);
    return by_lines({rows, keys, diagonal - a_.window_left, diagonal + a_.window_right + 1});
  }

  void search_block(int64_t task) {
    const int64_t first = task % blocks() * lines_per_task_, plane = task / blocks();
    const int64_t count = std::min(lines_per_task_, lines_ - first), sequence = plane / heads();
    const auto* entries =
        static_cast<const Integer*>(a_.mask.data) + offset_of(a_.mask, sequence, plane % heads());
    // Sequences that share the mask read only what the ones before them have left.
    const int64_t sharers = a_.mask.stride[0] ? 1 : distinct_sequences_;
    KeyRange done[most_lines];
    std::fill_n(done, count, KeyRange{0, 0});
    for (int64_t sharer = 0; sharer < sharers && !found_; ++sharer) {
      if (sharer % 64 == 63 && interruption_.check()) return;
      const Band band = band_of(sequence + sharer);
      if (first == 0) search_far_corners(entries, band);
      for (int64_t line = first; line < first + count; ++line) {
        const KeyRange seen = band.entries(line, line_stride_ ? line : band.lines - 1);
        search_rest(entries + line * line_stride_, seen, done[line - first]);
      }
    }
  }

  // An additive mask that repeats `causal` or `window` is negative only where they hide it.
  void search_far_corners(const Integer* entries, Band band) {
    if (band.lines == 0 || band.length == 0) return;
    search(entries, band.length - 1, band.length);
    search(entries + (band.lines - 1) * line_stride_, 0, 1);
  }

  void search_rest(const Integer* line, KeyRange seen, KeyRange& done) {
    if (seen.begin >= seen.end) return;
    if (!stride_) seen = {0, 1};
    if (seen.end < done.begin || done.end < seen.begin) done = {seen.begin, seen.begin};
    search(line, seen.begin, done.begin);
    search(line, done.end, seen.end);
    done = {std::min(done.begin, seen.begin), std::max(done.end, seen.end)};
  }

  void search(const Integer* line, int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; at += task_entries) {
      if (end - begin > task_entries && interruption_.check()) return;
      const int64_t count = std::min(end - at, task_entries);
      if (const int64_t value = first_negative(line + at * stride_, count, stride_)) found_ = value;
    }
  }

  const fmha_attention& a_;
  Interruption& interruption_;
  const int64_t distinct_sequences_;
  const bool knows_lengths_ = knows_queries(a_) && knows_keys(a_) && !a_.q_offset.on_gpu;
  const bool follows_window_ = knows_lengths_ && is_one_pair(a_.mask_block);
  bool by_columns_;
  int64_t line_stride_, stride_, lines_, width_, lines_per_task_;
  std::atomic<int64_t> found_{0};
};

}  // namespace

void check_mask(const fmha_attention& a, int64_t distinct_sequences, Interruption& interruption) {
  if (a.mask.on_gpu || is_empty(a.mask) || !a.max_q_len || !a.max_kv_len) return;
  int64_t value = 0;
  switch (a.mask.dtype) {
    case FMHA_INT8: value = Search<int8_t>(a, distinct_sequences, interruption).run(); break;
    case FMHA_INT16: value = Search<int16_t>(a, distinct_sequences, interruption).run(); break;
    case FMHA_INT32: value = Search<int32_t>(a, distinct_sequences, interruption).run(); break;
    case FMHA_INT64: value = Search<int64_t>(a, distinct_sequences, interruption).run(); break;
    default: return;  // it has no sign
  }
  if (interruption.happened()) fail(ErrorKind::interrupted, "the call was interrupted");
  if (value == 0) return;
  fail(ErrorKind::value, "mask holds ", value, "; expected no negative value",
       Row::operands[Row::mask].advice);
}

}  // namespace fmha::attention
