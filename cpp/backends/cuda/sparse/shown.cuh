// Which keys a sparse problem shows to a row, in a tile that is not whole.
#pragma once

#include "device/masking.cuh"
#include "device/places.cuh"
#include "sparse/chart.hpp"

namespace fmha::cuda::sparse {

// Two ways for a word's bits to stand for keys: as 32 in a run,
struct Run {
  int first;

  FMHA_DEVICE uint32_t among(Keys keys) const {
    const auto before = [&](int key) { return __funnelshift_lc(~0u, 0, max(key - first, 0)); };
    return before(keys.end) & ~before(keys.begin);
  }
};

// or as a thread's own columns of a fragment.
struct OwnColumns {
  int first;

  FMHA_DEVICE uint32_t among(Keys keys) const { return columns_among(keys, first); }
};

// N of a thread's rows. Making this asks for their first ranges, so do that early.
template <int N>
class Rows {
 public:
  Rows() = default;

  // The rows count from that of `bounds`.
  FMHA_DEVICE Rows(const Problem& p, const Bounds* bounds, const int (&rows)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) first_[i] = bounds[rows[i] * p.range_pairs];
  }

  // By the ranges, the window and the length. The arguments must be the same again.
  template <class Columns>
  FMHA_DEVICE void find_shown(uint32_t (&shown)[N], const Problem& p, const Bounds* bounds,
                              const int (&rows)[N], Columns columns) const {
    const auto among = [&](const Bounds& pair) {
      return columns.among({pair.begin[0], pair.end[0]}) |
             columns.among({pair.begin[1], pair.end[1]});
    };
#pragma unroll
    for (int i = 0; i < N; ++i) shown[i] = among(first_[i]);
    if (p.range_pairs == 1) [[likely]]
      return;
#pragma unroll 1
    for (int pair = 1; pair < p.range_pairs; ++pair) {
#pragma unroll
      for (int i = 0; i < N; ++i) shown[i] |= among(Bounds(bounds[rows[i] * p.range_pairs + pair]));
    }
  }

 private:
  Bounds first_[N];
};

// Clears the bits of the keys that a `mask_block` hides. The rows must exist, and entries for the
// keys from `end` on are not read.
template <int N, class Columns>
FMHA_DEVICE void hide_blocks(uint32_t (&shown)[N], const Problem& p, int sequence,
                             const int (&heads)[N], const int (&rows)[N], Columns columns,
                             int end) {
  if (!p.has_blocks) [[likely]]
    return;
  int64_t offsets[N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    offsets[i] = offset_of(p.mask, sequence, heads[i], p.block_rows.quotient(rows[i]));
  }
  const auto hide = [&](auto shows) {
    const int width = p.block_keys.value;
#pragma unroll 1
    for (int block = p.block_keys.quotient(columns.first); max(block * width, columns.first) < end;
         ++block) {
      const uint32_t others = ~columns.among({block * width, block * width + width});
#pragma unroll
      for (int i = 0; i < N; ++i)
        shown[i] &= shows(offsets[i] + block * p.mask.stride[3]) ? ~0u : others;
    }
  };
  if (p.mask.dtype == FMHA_BOOL) {
    hide([&](int64_t offset) { return static_cast<const uint8_t*>(p.mask.data)[offset]; });
  } else {
    hide([&](int64_t offset) { return mask_shows(p.mask, offset); });
  }
}

}  // namespace fmha::cuda::sparse
