// The product in vector registers.
#pragma once

namespace fmha::cpu::FMHA_VARIANT {

constexpr bool kHasMatrixUnit = false;
// Products have a multiple of this many rows, and of this many elements in each sum.
constexpr int kRowStep = 1, kDepthStep = kPerOperand;
// A narrow tile needs more rows to hide the latency of its sums.
constexpr int kTileRows = 6, kNarrowTileRows = 8;
constexpr bool kFindsMaxima = true;

struct ProductScope {};

FMHA_INLINE Vec multiply_add(Vec a, Vec b, Vec sum) {
#if FMHA_ARITHMETIC_BF16
  return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b));
#else
  return fma(a, b, sum);
#endif
}

template <int rows, int vectors>
FMHA_INLINE void multiply_tile(const Product& p, int first_row) {
  const int64_t pitch = p.a_pitch, step = p.a_step;
  const Real *a = p.a + first_row * pitch, *b = p.b;
  const Real* const end = b + p.depth * kPanel;
  Vec sum[rows][vectors];
  alignas(kCacheLine) Real earlier_runs[rows][vectors * kLanes];
  const auto for_each_sum = [&](auto action) FMHA_INLINE_LAMBDA {
    FMHA_UNROLL for (int r = 0; r < rows; ++r) {
      FMHA_UNROLL for (int v = 0; v < vectors; ++v) action(sum[r][v], r, v * kLanes);
    }
  };
  // Takes one operand of each row and each lane.
  const auto take_step = [&](auto update) FMHA_INLINE_LAMBDA {
    Vec column[vectors];
    FMHA_UNROLL for (int v = 0; v < vectors; ++v) column[v] = load(b + v * kLanes);
    FMHA_UNROLL for (int r = 0; r < rows; ++r) {
      const Vec element = splat(load<Real>(a + r * pitch));
      FMHA_UNROLL for (int v = 0; v < vectors; ++v) {
        sum[r][v] = update(element, column[v], sum[r][v], earlier_runs[r] + v * kLanes);
      }
    }
    a += step;
    b += kPanel;
  };
  // A sum is set aside in the next run's first step, so that the multipliers do not wait for that.
  const int64_t run = p.run * kPanel;
  const auto take_run = [&](auto set_aside) FMHA_INLINE_LAMBDA {
    const Real* const run_end = b + lesser<int64_t>(run, end - b);
    take_step([&](Vec x, Vec y, Vec part, Real* earlier) FMHA_INLINE_LAMBDA {
      set_aside(part, earlier);
      return multiply_add(x, y, Vec{});  // not x * y, whose zeros can be negative
    });
    // Left to itself, the compiler would move some of these into the registers that the loop needs.
    __asm__("" : "+m"(earlier_runs));
    while (b != run_end) {
      take_step([](Vec x, Vec y, Vec part, Real*)
                    FMHA_INLINE_LAMBDA { return multiply_add(x, y, part); });
    }
  };
  for_each_sum([](Vec& part, int, int) { part = Vec{}; });
  take_run([](Vec, Real*) {});
  if (b != end) {
    take_run([](Vec part, Real* earlier) { store(earlier, part); });
    while (b != end)
      take_run([](Vec part, Real* earlier) { store(earlier, part + load(earlier)); });
    for_each_sum([&](Vec& part, int r, int i) { part += load(earlier_runs[r] + i); });
  }

  Real* const c = p.c + first_row * kPanel;
  if (const Real* keep = p.keep) {
    for_each_sum([&](Vec& total, int r, int i) {
      total = fma(load(c + r * kPanel + i), load(keep + i), total);
    });
  }
  for_each_sum([&](Vec& total, int r, int i) { store(c + r * kPanel + i, total); });
  if (first_row + rows <= p.maxima_end && first_row >= p.maxima_begin) {
    Real* const maxima = p.maxima;
    FMHA_UNROLL for (int v = 0; v < vectors; ++v) {
      FMHA_UNROLL for (int r = 1; r < rows; ++r) sum[0][v] = max(sum[r][v], sum[0][v]);
      store(maxima + v * kLanes, max(sum[0][v], load(maxima + v * kLanes)));
    }
  }
}

template <int rows, int vectors>
FMHA_NOINLINE int multiply_rows(const Product& p, int row, int end, Lookahead& lookahead) {
  for (; row + rows <= end; row += rows) {
    lookahead.step();
    multiply_tile<rows, vectors>(p, row);
  }
  return row;
}

inline void multiply(const Product& p, Lookahead& lookahead) {
  with_constant<kPanelVectors>(p.vectors, [&]<int vectors>() {
    constexpr int kTall = 2 * vectors <= kPanelVectors ? kNarrowTileRows : kTileRows;
    // Two tiles of four rows are faster than one of six and one of two.
    const int spared = kTall == 6 && p.rows % 6 == 2 ? 8 : 0;
    int row = multiply_rows<kTall, vectors>(p, 0, p.rows - spared, lookahead);
    if (row < p.rows) row = multiply_rows<4, vectors>(p, row, p.rows, lookahead);
    if (row < p.rows) multiply_rows<1, vectors>(p, row, p.rows, lookahead);
  });
}

}  // namespace fmha::cpu::FMHA_VARIANT
