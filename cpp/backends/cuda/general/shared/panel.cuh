// Panels of float or double in shared memory, and their products on the ordinary cores.
//
// A block is 16 x 16 threads. A thread holds M rows and four columns of a product.
#pragma once

#include "device/numeric.cuh"
#include "device/order.hpp"

namespace fmha::cuda::general {

constexpr int kThreads = 256;
constexpr int kWidth = 64;

FMHA_DEVICE int thread_row() { return threadIdx.x / 16; }
FMHA_DEVICE int thread_column() { return threadIdx.x % 16; }

template <class Real, int kRows>
struct alignas(16) Panel {
  // Sixteen bytes of padding put neighbouring rows in different banks.
  Real at[kRows][kWidth + 16 / sizeof(Real)];

  struct alignas(16) Four {
    Real at[4];
  };
  FMHA_DEVICE Four four(int row, int column) const {
    return *reinterpret_cast<const Four*>(&at[row][column]);
  }

  // `source(row, column)` gives an element's address, or null for a zero. Neighbouring threads
  // read neighbouring elements in kOrder.
  template <Order kOrder = Order::kByRows, class Source>
  FMHA_DEVICE void fill(Source source) {
    fill<kOrder>(source, [](int, auto x) { return widen(x); });
  }

  // `value(row, element)` is what the element stands for.
  template <Order kOrder = Order::kByRows, class Source, class Value>
  FMHA_DEVICE void fill(Source source, Value value) {
    constexpr bool kDown = kOrder == Order::kByColumns;
    constexpr int kRun = kDown ? kRows : kWidth, kSteps = kRows * kWidth / kThreads;
    constexpr int kBatch = kSteps < 8 ? kSteps : 8;
    const int inner = threadIdx.x % kRun;
#pragma unroll 1
    for (int step = 0; step < kSteps; step += kBatch) {
      const auto outer = [&](int i) { return (step + i) * (kThreads / kRun) + threadIdx.x / kRun; };
      std::remove_cvref_t<decltype(*source(0, 0))> batch[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const auto* element = kDown ? source(inner, outer(i)) : source(outer(i), inner);
        if (element) batch[i] = *element;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        (kDown ? at[inner][outer(i)] : at[outer(i)][inner]) =
            value(kDown ? inner : outer(i), batch[i]);
      }
    }
  }
};

// sum += left * transpose(right), over the first `depth` columns; the rest must be zero.
// Element j of a row of the sum is its column thread_column() + 16 j.
template <class Real, int M>
FMHA_DEVICE void multiply_transposed(Real (&sum)[M][4], const Panel<Real, 16 * M>& left,
                                     const Panel<Real, kWidth>& right, int depth) {
#pragma unroll 1
  for (int k = 0; k < depth; k += 4) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const auto b = right.four(thread_column() + 16 * j, k);
#pragma unroll
      for (int m = 0; m < M; ++m) {
        const auto a = left.four(thread_row() * M + m, k);
        // Short sums first: one long chain would lose more than a rounded score does.
        sum[m][j] += a.at[0] * b.at[0] + a.at[1] * b.at[1] + a.at[2] * b.at[2] + a.at[3] * b.at[3];
      }
    }
  }
}

// sum += left * right, likewise. Element j of a row of the sum is its column 4 thread_column() + j.
template <class Real, int M>
FMHA_DEVICE void multiply(Real (&sum)[M][4], const Panel<Real, 16 * M>& left,
                          const Panel<Real, kWidth>& right, int depth) {
#pragma unroll 1
  for (int k = 0; k < depth; k += 4) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto b = right.four(k + i, 4 * thread_column());
#pragma unroll
      for (int m = 0; m < M; ++m) {
        const Real a = left.four(thread_row() * M + m, k).at[i];
#pragma unroll
        for (int j = 0; j < 4; ++j) sum[m][j] += a * b.at[j];
      }
    }
  }
}

}  // namespace fmha::cuda::general
