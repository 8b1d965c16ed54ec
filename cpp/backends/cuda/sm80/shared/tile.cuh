// Tiles of 16-bit elements in shared memory, and a warp's products with them.
#pragma once

#include "device/fragment.cuh"
#include "sm80/shared/instructions.cuh"

namespace fmha::cuda::sm80 {

// One fragment, as the products below take it.
template <int N>
FMHA_DEVICE auto& as_row(float (&fragment)[N]) {
  return reinterpret_cast<float (&)[1][N]>(fragment);
}

// Panels of 64 columns, one after another. A row's eight 16-byte pieces are permuted by the row's
// low bits, so that neither eight pieces of a row nor one piece of eight rows share a bank.
template <int kRows, int kColumns>
struct Tile {
  static constexpr int kPanels = (kColumns + 63) / 64;
  static constexpr int kBytes = kPanels * kRows * 128;

  uint32_t address;

  // The lane's part of a place is kept apart from the part that is constant once loops are
  // unrolled, so that few addresses need registers. The two parts have no low bit in common.
  FMHA_DEVICE uint32_t at(int lane_row, int lane_piece, int row, int piece) const {
    const uint32_t own = lane_row * 128 + (lane_piece ^ lane_row % 8) * 16;
    return address + (own ^ (piece ^ row) % 8 * 16) + (piece / 8 * kRows + row) * 128;
  }

  // Each of kWarps warps copies its own run of rows, four at a time. `source(i, column)` points
  // into the run's row 4 * i + lane / 8. Whatever lies past `rows` or `columns` becomes zero.
  template <int kWarps, class Source>
  FMHA_DEVICE void fill(int rows, int columns, Source source) const {
    constexpr int kRun = kRows / kWarps;
    static_assert(kRun % 8 == 0 || kRun == 4);
    const int own_row = threadIdx.x / 32 * kRun + lane() / 8, own_piece = lane() % 8;
#pragma unroll
    for (int i = 0; i < kRun / 4; ++i) {
      const auto* from = source(i, own_piece * 8);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        copy_async(at(own_row, own_piece, 4 * i, 8 * panel), from + 64 * panel,
                   4 * i < rows - own_row && 64 * panel < columns - own_piece * 8);
      }
    }
  }

  // The same, from row `first` on of rows that are `pitch` bytes apart.
  template <int kWarps, class T>
  FMHA_DEVICE void fill(int rows, int columns, const T* origin, int first, int pitch) const {
    const int own_row = first + threadIdx.x / 32 * (kRows / kWarps) + lane() / 8;
    fill<kWarps>(rows, columns, [&](int i, int column) {
      const auto* bytes = reinterpret_cast<const char*>(origin + column);
      return reinterpret_cast<const T*>(bytes + int64_t{own_row + 4 * i} * pitch);
    });
  }

  // The left operands of M products: 16 rows each from `first_row`, columns from 16 * step.
  template <int M>
  FMHA_DEVICE void load_left(uint32_t (&left)[M][4], int first_row, int step) const {
#pragma unroll
    for (int m = 0; m < M; ++m) {
      load_matrices(left[m], at(first_row + lane() % 16, lane() / 16, 16 * m, 2 * step));
    }
  }

  // Rows `first_row + 16 n` on, and 16 columns from 16 * step.
  FMHA_DEVICE void load_right(uint32_t (&right)[4], int first_row, int n, int step) const {
    const int own_row = first_row + lane() % 8 + lane() / 16 * 8;
    load_matrices(right, at(own_row, lane() / 8 % 2, 16 * n, 2 * step));
  }

  // Rows `first_row + 16 * step` on, and 16 columns from `column + 16 n`. `column` is a multiple
  // of kWidth.
  template <int kWidth>
  FMHA_DEVICE void load_transposed_right(uint32_t (&right)[4], int first_row, int step,
                                         unsigned column, int n) const {
    const Tile from{address + column / 64 * kRows * 128};
    const int own_piece = lane() / 16 + (kWidth < 64 ? column % 64 / 8 : 0);
    load_transposed_matrices(right, from.at(first_row + lane() % 16, own_piece, 16 * step, 2 * n));
  }

  // sum += left * transpose(this[first_row : first_row + 2 N, 16 * step : 16 * step + 16])
  template <class T, int M, int N>
  FMHA_DEVICE void multiply_transposed(float (&sum)[M][N], const uint32_t (&left)[M][4],
                                       int first_row, int step) const {
#pragma unroll
    for (int n = 0; n < N / 8; ++n) {
      uint32_t right[4];
      load_right(right, first_row, n, step);
      accumulate<T>(sum, n, left, right);
    }
  }

  // sum += left * this[first_row + 16 * step : first_row + 16 * step + 16, column : column + 2 N],
  // where `column` is a multiple of 2 N.
  template <class T, int M, int N>
  FMHA_DEVICE void multiply(float (&sum)[M][N], const uint32_t (&left)[M][4], int first_row,
                            int step, unsigned column = 0) const {
#pragma unroll
    for (int n = 0; n < N / 8; ++n) {
      uint32_t right[4];
      load_transposed_right<2 * N>(right, first_row, step, column, n);
      accumulate<T>(sum, n, left, right);
    }
  }

 private:
  template <class T, int M, int N>
  static FMHA_DEVICE void accumulate(float (&sum)[M][N], int n, const uint32_t (&left)[M][4],
                                     const uint32_t (&right)[4]) {
#pragma unroll
    for (int m = 0; m < M; ++m) {
      multiply_add<T>(&sum[m][8 * n], left[m], right[0], right[1]);
      multiply_add<T>(&sum[m][8 * n + 4], left[m], right[2], right[3]);
    }
  }
};

}  // namespace fmha::cuda::sm80
