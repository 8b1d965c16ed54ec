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
      return columns.among({pair.begin[0], pair.end[0]}) | columns.among({pair.begin[1], pair.end[1]});
    };
#pragma unroll
    for (int i = 0; i < N; ++i) shown[i] = among(first_[i]);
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
                             const int (&heads)[N], const int (&rows)[N], Columns columns, int end) {
  if (!p.has_blocks) return;
  int64_t offsets[N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    offsets[i] = offset_of(p.mask, sequence, heads[i], p.block_rows.quotient(rows[i]));
  }
  const auto hide = [&](auto shows) {
    const int width = p.block_keys.value;
#pragma unroll 1
    for (int block = p.block_keys.quotient(columns.first); max(block * width, columns.first) < end; ++block) {
      const uint32_t others = ~columns.among({block * width, block * width + width});
#pragma unroll
      for (int i = 0; i < N; ++i) shown[i] &= shows(offsets[i] + block * p.mask.stride[3]) ? ~0u : others;
    }
  };
  if (p.mask.dtype == FMHA_BOOL) {
    hide([&](int64_t offset) { return static_cast<const uint8_t*>(p.mask.data)[offset]; });
  } else {
    hide([&](int64_t offset) { return mask_shows(p.mask, offset); });
  }
}

// One head of one sequence, with the bounds from its row 0 on.
struct Plane {
  const Bounds* bounds;
  int sequence, head, q_len, kv_len;

  // For `count` keys of each row. Rows past the end repeat the last.
  template <int N, class Columns>
  FMHA_DEVICE void find_shown(uint32_t (&shown)[N], const Problem& p, const int (&wanted)[N],
                              Columns columns, int count) const {
    int rows[N], heads[N];
#pragma unroll
    for (int i = 0; i < N; ++i) rows[i] = min(wanted[i], q_len - 1), heads[i] = head;
    Rows<N>(p, bounds, rows).find_shown(shown, p, bounds, rows, columns);
    hide_blocks(shown, p, sequence, heads, rows, columns, min(columns.first + count, kv_len));
  }
};

// Bit i is set if the thread's score i is shown, where s[0] is at `row` and `key`. The whole warp
// calls this.
template <class Places, int N>
FMHA_DEVICE uint32_t shown_scores(const Problem& p, const Plane& plane, int row, int key) {
  uint32_t shown = 0;
  if constexpr (std::is_same_v<Places, InTransposedFragment>) {
    // Each lane finds the warp's 16 keys for two rows.
    const int own_row = row - first_column() + 2 * lane();
    uint32_t own[2];
    plane.find_shown(own, p, {own_row, own_row + 1}, Run{key - first_row()}, 16);
    const uint32_t both = __byte_perm(own[0], own[1], 0x5410);
#pragma unroll
    for (int i = 0; i < N; i += 4) {
      const uint32_t pair = __shfl_sync(kAllLanes, both, i + lane() % 4);
      // The product brings bits 0, 16, 8 and 24 together, in that order.
      shown |= (pair >> first_row() & 0x01010101) * 0x01040208 >> 24 << i;
    }
  } else {
    constexpr int kRows = Places::row(N - 1) + 1;
    int rows[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) rows[r] = row + Places::kRowStep * r;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint32_t runs[kRows];
      plane.find_shown(runs, p, rows, Run{key + 32 * half}, 32);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const int column = Places::column(i);
        if (column / 32 == half) shown |= (runs[Places::row(i)] >> column % 32 & 1) << i;
      }
    }
  }
  return shown;
}

}  // namespace fmha::cuda::sparse
