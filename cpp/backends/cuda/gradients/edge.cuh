// Which of a thread's scores a chart shows, in a tile that has an edge.
#pragma once

#include "gradients/sparse_jobs.cuh"
#include "sparse/shown.cuh"

namespace fmha::cuda::gradients {

// Bit i is set if score i is shown, where s[0] is at `row` and `key`. The whole warp calls this.
template <class Places, int N>
FMHA_DEVICE uint32_t shown_scores(const Problem& p, const sparse::Chart& chart,
                                  const Sequence& sequence, int head, int row, int key) {
  // In a transposed fragment each lane finds the warp's 16 keys for two rows, and they swap.
  constexpr bool kSwaps = std::is_same_v<Places, InTransposedFragment>;
  constexpr int kRows = kSwaps ? 2 : Places::row(N - 1) + 1;
  int rows[kRows], heads[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const int own = kSwaps ? 2 * lane() - first_column() + r : Places::kRowStep * r;
    rows[r] = min(row + own, sequence.q.length - 1), heads[r] = head;
  }
  const sparse::Bounds* bounds = chart.bounds_at(p, chart_place(chart, sequence, head, 0));
  const sparse::Rows<kRows> ranges(p, bounds, rows);
  uint32_t shown = 0, runs[kRows];
  const auto find_runs = [&](int first, int count) {
    ranges.find_shown(runs, p, bounds, rows, sparse::Run{first});
    sparse::hide_blocks(runs, p, sequence.number, heads, rows, sparse::Run{first},
                        min(first + count, sequence.k.length));
  };

  if constexpr (kSwaps) {
    find_runs(key - first_row(), 16);
    const uint32_t both = __byte_perm(runs[0], runs[1], 0x5410);
    // At the border of two documents, most warps have only one's keys.
    if (__all_sync(kAllLanes, both == ~0u)) return ~0u;
    if (__all_sync(kAllLanes, both == 0)) return 0;
#pragma unroll
    for (int i = 0; i < N; i += 4) {
      const uint32_t pair = __shfl_sync(kAllLanes, both, i + lane() % 4);
      // The product brings bits 0, 16, 8 and 24 together, in that order.
      shown |= (pair >> first_row() & 0x01010101) * 0x01040208 >> 24 << i;
    }
  } else {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      find_runs(key + 32 * half, 32);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const int column = Places::column(i);
        if (column / 32 == half) shown |= (runs[Places::row(i)] >> column % 32 & 1) << i;
      }
    }
  }
  return shown;
}

}  // namespace fmha::cuda::gradients
