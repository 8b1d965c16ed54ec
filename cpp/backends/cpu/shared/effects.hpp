// What a mask or a bias does to a tile of scores: filling in a Summary, and consulting it.
#pragma once

#include "shared/visibility.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// Which of up to a word of entries have each Effect.
struct EntryBits {
  uint64_t show, alter;
};

FMHA_INLINE EntryBits bits_of_entries(const fmha_tensor& t, const char* first, int count) {
  const uint64_t all = bits_between({0, count}, 0);
  if (!is_float(t.dtype)) {
    const uint64_t visible = mask_bits(t, first, count);
    return {visible, all & ~visible};
  }
  Real values[kKeysPerWord];
  read_any_row({t.dtype, count, t.stride[3]}, first, values);
  return {all & ~bits_equal_to(-kInfinity, values, count), all & ~bits_equal_to(0, values, count)};
}

// Adds a row of `length` entries to its tiles, which have `width` each.
FMHA_INLINE void summarise_row(const fmha_tensor& t, const char* row, int64_t length, int width,
                               uint8_t* tiles) {
  const int64_t entry_bytes = t.stride[3] * element_size(t.dtype);
  const int tiles_per_read = kKeysPerWord / width, per_read = tiles_per_read * width;
  const uint64_t of_tile = bits_between({0, width}, 0);
  for (int64_t first = 0; first < length; first += per_read, tiles += tiles_per_read) {
    if (tiles_per_read == 1 && *tiles == (kShows | kAlters)) continue;
    const int count = int(lesser<int64_t>(per_read, length - first));
    const auto [show, alter] = bits_of_entries(t, row + first * entry_bytes, count);
    for (int j = 0; j < tiles_per_read && j * width < count; ++j) {
      const uint64_t own = of_tile << j * width;
      tiles[j] |= (show & own ? kShows : 0) | (alter & own ? kAlters : 0);
    }
  }
}

// Fills in one row of tiles.
inline void summarise_band(const AttentionJob& job, const fmha_tensor& t, const Summary& summary,
                           int64_t band) {
  const int64_t plane = band / summary.shape[2], sequence = plane / summary.shape[1];
  const int64_t q_len =
      job.is_batch_invariant ? query_span(job.a, sequence).length : job.a.max_q_len;
  const int64_t kv_len =
      job.is_batch_invariant ? key_span(job.a, sequence).length : job.a.max_kv_len;
  // From here on, all is counted in entries.
  const int height = summary.tile.rows / summary.entry.rows,
            width = summary.tile.keys / summary.entry.keys;
  const int64_t first_row = band % summary.shape[2] * height;
  const int64_t end_row =
      t.stride[2] ? lesser(first_row + height, ceil_div(q_len, summary.entry.rows)) : 1;
  const int64_t length = t.stride[3] ? ceil_div(kv_len, summary.entry.keys) : 1;
  uint8_t* const effects = summary.effects + band * summary.shape[3];
  std::memset(effects, 0, summary.shape[3]);
  const fmha_tensor array = t;  // or each store of a byte would have it read again
  for (int64_t i = first_row; i < end_row; ++i) {
    const char* row = address_of(t, sequence, plane % summary.shape[1], i);
    if (width == kKeysPerWord) {
      summarise_row(array, row, length, kKeysPerWord, effects);  // quicker with a constant
    } else {
      summarise_row(array, row, length, width, effects);
    }
  }
}

// What a mask or a bias does to a task's rows from `first` to `last`, as far as its summary tells.
class Effects {
 public:
  Effects() = default;
  FMHA_INLINE Effects(const fmha_tensor& t, const Summary& summary, const AttentionJob& job,
                      const Task& task, Row first, Row last)
      : unsummarised_(present(t) ? kShows | kAlters : kShows) {
    if (!summary.effects) return;
    const int64_t* shape = summary.shape;
    const auto place = [&](int axis, int64_t index) { return lesser(index, shape[axis] - 1); };
    const int64_t plane =
        place(0, task.sequence.index) * shape[1] + place(1, head_of(job, task, {}));
    const int64_t top = place(2, first.index / summary.tile.rows);
    corner_ = summary.effects + (plane * shape[2] + top) * shape[3];
    heads_ = lesser(job.group, shape[1]);
    bands_ = place(2, last.index / summary.tile.rows) + 1 - top;
    head_pitch_ = shape[2] * shape[3];
    columns_ = shape[3];
    width_ = columns_ > 1 ? summary.tile.keys : int32_t{FMHA_MAX_LENGTH};
  }

  // The Effect bits on some keys.
  FMHA_INLINE int on(KeyRange keys) const {
    if (!corner_) return unsummarised_;
    int effect = 0;
    for (int64_t j = column_of(keys.begin), last = column_of(keys.end - 1); j <= last; ++j)
      effect |= in_column(j);
    return effect;
  }

  // `keys` less the hidden tiles at their start, and at their end.
  KeyRange from_first_shown(KeyRange keys) const {
    if (!corner_ || is_empty(keys)) return keys;
    for (int64_t j = column_of(keys.begin), last = column_of(keys.end - 1); j <= last; ++j) {
      if (in_column(j) & kShows) return {greater(keys.begin, j * width_), keys.end};
    }
    return {keys.end, keys.end};
  }
  KeyRange to_last_shown(KeyRange keys) const {
    if (!corner_ || is_empty(keys)) return keys;
    for (int64_t j = column_of(keys.end - 1), first = column_of(keys.begin); j >= first; --j) {
      if (in_column(j) & kShows) return {keys.begin, lesser(keys.end, (j + 1) * width_)};
    }
    return {keys.begin, keys.begin};
  }

 private:
  FMHA_INLINE int64_t column_of(int64_t key) const {
    return lesser<int64_t>(uint32_t(key) / uint32_t(width_), columns_ - 1);
  }

  FMHA_INLINE int in_column(int64_t column) const {
    int effect = 0;
    for (int64_t h = 0; h < heads_; ++h) {
      for (int64_t i = 0; i < bands_; ++i)
        effect |= corner_[h * head_pitch_ + i * columns_ + column];
    }
    return effect;
  }

  const uint8_t* corner_ = nullptr;
  int64_t heads_ = 0, bands_ = 0, head_pitch_ = 0, columns_ = 0;
  int32_t width_ = 0;
  int unsummarised_ = kShows;
};

}  // namespace fmha::cpu::FMHA_VARIANT
