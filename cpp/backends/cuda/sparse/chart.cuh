// Reads one line of a chart.
#pragma once

#include "device/fragment.cuh"
#include "device/search.cuh"
#include "sparse/chart.hpp"

namespace fmha::cuda::sparse {

// What a line says of one tile of keys.
struct Sight {
  int tile;
  int rank;  // shown tiles before it
  bool is_shown, is_broken;
};

// Of the set bit that has `before` others below it.
FMHA_DEVICE int place_of_set_bit(uint32_t bits, int before) {
  int place = 0;
#pragma unroll
  for (int width = 16; width > 0; width /= 2) {
    if (__popc(bits & ((1u << (place + width)) - 1)) <= before) place += width;
  }
  return place;
}

// Tiles of one word that some band shows, and what one band makes of them.
struct RestOfWord {
  int word;
  uint32_t left, shown, broken;

  FMHA_DEVICE Sight take(int rank) {
    const int bit = __ffs(left) - 1;
    left &= left - 1;
    return {32 * word + bit, rank, bool(shown >> bit & 1), bool(broken >> bit & 1)};
  }
};

// A whole warp asks for the start of some memory to be brought into the L1 cache.
FMHA_DEVICE void prefetch_start(const void* memory, int64_t bytes) {
  if (128 * lane() >= bytes) return;
  asm volatile("prefetch.global.L1 [%0];" ::"l"(static_cast<const char*>(memory) + 128 * lane()));
}

// So that a search through a line waits for memory only once, and its rows' ranges not at all.
FMHA_DEVICE void prefetch_patches(const Chart& chart, int place) {
  prefetch_start(chart.patches + int64_t{place} * chart.capacity, chart.capacity * sizeof(Patch));
}
FMHA_DEVICE void prefetch_bounds(const Problem& p, const Chart& chart, int place) {
  prefetch_start(chart.bounds_at(p, place), chart.tile_rows.value * p.range_pairs * sizeof(Bounds));
}

class LineReader {
 public:
  LineReader() = default;

  // Wild starts can give a line to another sequence. To this one it then shows nothing.
  FMHA_DEVICE LineReader(const Chart& chart, int place, int sequence) : place_(place) {
    const Line line = chart.lines[place];
    patches_ = line.patches;
    shown_ = line.sequence == sequence ? line.shown : 0;
  }

  FMHA_DEVICE int place() const { return place_; }
  FMHA_DEVICE int shown() const { return shown_; }

  FMHA_DEVICE Sight sight_of(const Chart& chart, int tile) const {
    if (shown_ == 0) return {tile};
    const Patch& patch = patch_of(chart, tile / 32);
    const uint32_t bits = patch.shown[0], own = 1u << tile % 32;
    const int rank = patch.shown_before + (tile / 32 - patch.word) * 32 + __popc(bits & (own - 1));
    return {tile, rank, bool(bits & own), bool(patch.broken[0] & own)};
  }

  // From the tile of this rank, which must be below `shown()`, to the end of its word.
  FMHA_DEVICE RestOfWord rest_from(const Chart& chart, int rank, int band) const {
    const Patch* all = first(chart);
    const Patch& patch =
        all[last_starting_by(rank, patches_, [&](int i) { return all[i].shown_before; })];
    const uint32_t within = rank - patch.shown_before;
    const int bit = place_of_set_bit(patch.shown_in_any(), within % 32);
    return {int(patch.word + within / 32), patch.shown_in_any() & ~0u << bit, patch.shown[band],
            patch.broken[band]};
  }

  FMHA_DEVICE Sight find(const Chart& chart, int rank) const {
    return rest_from(chart, rank, 0).take(rank);
  }

  // The first tile from this one on that is hidden or of the other kind, or else `limit`.
  FMHA_DEVICE int end_of_run(const Chart& chart, int tile, int limit, bool broken) const {
#pragma unroll 1
    for (; tile < limit; tile = (tile | 31) + 1) {
      const Patch& patch = patch_of(chart, tile / 32);
      const uint32_t alike = broken ? patch.broken[0] : patch.shown[0] & ~patch.broken[0];
      if (const uint32_t others = ~alike >> tile % 32) return min(tile + __ffs(others) - 1, limit);
    }
    return limit;
  }

 private:
  FMHA_DEVICE const Patch* first(const Chart& chart) const {
    return chart.patches + int64_t{place_} * chart.capacity;
  }

  FMHA_DEVICE const Patch& patch_of(const Chart& chart, int word) const {
    const Patch* all = first(chart);
    if (chart.capacity == chart.words) return all[word];
    return all[last_starting_by(word, patches_, [&](int i) { return all[i].word; })];
  }

  int place_, patches_, shown_;
};

}  // namespace fmha::cuda::sparse
