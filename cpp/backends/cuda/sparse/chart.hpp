// Which tiles of keys each tile of rows sees, where `key_ranges` or a `mask_block` hides some.
//
// A tile of rows has a line, with a bit for each tile of keys. A line is kept as patches, each of
// which repeats one word of 32 bits, so ranges need only a few however many keys there are.
#pragma once

#include "device/divisor.hpp"
#include "device/problem.hpp"

namespace fmha::cuda::sparse {

// Parts of a tile of rows that have bits of their own.
constexpr int kBands = 3;

// In a line without blocks. A range has two hulls in each band, and each of their bounds can start
// two patches.
FMHA_INLINE constexpr int most_patches(int ranges, int bands) { return 8 * ranges * bands + 1; }

// Lasts from its word to that of the next patch.
struct alignas(16) Patch {
  int32_t word;
  int32_t shown_before;  // tiles, in any band
  uint32_t shown[kBands];
  uint32_t broken[kBands];  // shown, but perhaps not all that the window leaves

  FMHA_INLINE uint32_t shown_in_any() const { return shown[0] | shown[1] | shown[2]; }
};

struct alignas(16) Line {
  int32_t sequence;  // or -1, if the line stands for no rows
  int32_t tile;      // of rows, in that sequence
  int32_t patches;
  int32_t shown;  // tiles of keys
};

// Two of a row's ranges, cut to its window and length. Without `key_ranges` a row has just those.
struct alignas(16) Bounds {
  int32_t begin[2], end[2];
};

struct Chart {
  Line* lines;     // by [plane, line]; null if the problem needs no chart
  Patch* patches;  // by [plane, line, patch]
  Bounds* bounds;  // by [plane, line, row, pair]; rows past a sequence's end repeat its last
  Divisor tile_rows;
  Divisor group;  // heads that are interleaved into one run of rows
  int32_t band_rows, tile_keys;
  int32_t per_sequence;  // lines, or 0 if the sequences are concatenated, each with a spare one
  int32_t count;         // of a plane's lines
  int32_t planes;        // one for each group of heads, or 1 if they all see the same
  int32_t words;
  int32_t capacity;  // patches in a line; if that is `words`, each word has its own

  FMHA_INLINE int first_line(int sequence, int start) const {
    return per_sequence ? sequence * per_sequence
                        : tile_rows.quotient(start * group.value) + sequence;
  }
  FMHA_INLINE int place(int head_group, int line) const {
    return (planes > 1 ? head_group * count : 0) + line;
  }
  FMHA_INLINE Bounds* bounds_at(const Problem& p, int place) const {
    return bounds + int64_t{place} * (tile_rows.value * p.range_pairs);
  }
};

struct SurveyParams {
  Problem problem;
  Chart chart;
};

// A job for each line and head, in an order that lets the workers end together.
struct JobList {
  uint32_t* numbers;  // which `job_at` explains
  uint32_t unlisted;  // so many of the first keep their places, and need not wait for the list
};

struct OrderParams {
  Chart chart;
  JobList list;
  int32_t heads, workers;
};

struct HeadAndLine {
  int head, line;
};

// Head follows head, so that k and v stay in L2, and a head's last rows come first.
FMHA_INLINE HeadAndLine job_at(const Chart& chart, uint32_t heads, uint32_t number) {
  const uint32_t run = chart.per_sequence ? chart.per_sequence : chart.count, stream = number / run;
  return {int(stream % heads), int((stream / heads + 1) * run - 1 - number % run)};
}

}  // namespace fmha::cuda::sparse
