// The product in AMX tile registers: up to 2 x 2 tiles of sums, each 16 rows of one vector.
#pragma once

namespace fmha::cpu::FMHA_VARIANT {

constexpr bool kHasMatrixUnit = true;
// Products have a multiple of this many rows, and of this many elements in each sum.
constexpr int kRowStep = 16, kDepthStep = 32;
constexpr int kTileRows = 2 * kRowStep, kNarrowTileRows = kTileRows;
constexpr bool kFindsMaxima = false;

// GCC's own intrinsics do not tell it which memory they touch. Tests substitute a model.
#ifndef FMHA_TILE_MODEL
struct Tiles {
  FMHA_INLINE static void configure(const void* shapes) {
    __asm__ volatile("ldtilecfg (%0)" ::"r"(shapes) : "memory");
  }
  FMHA_INLINE static void release() { __asm__ volatile("tilerelease"); }
  template <int tile>
  FMHA_INLINE static void zero() {
    __asm__ volatile("tilezero %%tmm%c0" ::"i"(tile));
  }
  template <int tile>
  FMHA_INLINE static void load(const void* from, int64_t pitch) {
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(pitch), "i"(tile) : "memory");
  }
  template <int tile>
  FMHA_INLINE static void store(void* to, int64_t pitch) {
    __asm__ volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(pitch), "i"(tile) : "memory");
  }
  template <int c, int a, int b>
  FMHA_INLINE static void multiply_add() {
    __asm__ volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(c), "i"(a), "i"(b));
  }
};
#else
using Tiles = FMHA_TILE_MODEL;
#endif

// Shapes the tile registers for as long as it lives.
struct ProductScope {
  ProductScope() {
    struct alignas(64) Shapes {
      uint8_t palette = 1, start_row = 0, reserved[14] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Shapes kShapes;
    Tiles::configure(&kShapes);
  }
  ~ProductScope() { Tiles::release(); }
};

enum class Start { from_zero, from_c };

// Sums are in tiles 0 to 3, rows of `a` in 4 and 5, and vectors of `b` in 6 and 7.
template <int high, int wide>
FMHA_INLINE void multiply_tiles(const Product& p, Start start, int row, int lane) {
  constexpr int64_t kPanelBytes = kPanel * sizeof(Real);
  const int64_t pitch = p.a_pitch, pitch_bytes = pitch * sizeof(Real);
  const Real *a = p.a + row * pitch, *b = p.b + lane;
  Real* const c = p.c + row * kPanel + lane;
  const auto for_each_sum = [&](auto action) FMHA_INLINE_LAMBDA {
    action.template operator()<0>(c);
    if constexpr (wide > 1) action.template operator()<1>(c + kLanes);
    if constexpr (high > 1) action.template operator()<2>(c + kRowStep * kPanel);
    if constexpr (high > 1 && wide > 1)
      action.template operator()<3>(c + kRowStep * kPanel + kLanes);
  };
  if (start == Start::from_c) {
    for_each_sum([]<int tile>(Real* sums) { Tiles::load<tile>(sums, kPanelBytes); });
  } else {
    for_each_sum([]<int tile>(Real*) { Tiles::zero<tile>(); });
  }
  for (int left = p.depth; left > 0; left -= kLanes, a += kLanes, b += kLanes * kPanel) {
    Tiles::load<4>(a, pitch_bytes);
    Tiles::load<6>(b, kPanelBytes);
    Tiles::multiply_add<0, 4, 6>();
    if constexpr (wide > 1) {
      Tiles::load<7>(b + kLanes, kPanelBytes);
      Tiles::multiply_add<1, 4, 7>();
    }
    if constexpr (high > 1) {
      Tiles::load<5>(a + kRowStep * pitch, pitch_bytes);
      Tiles::multiply_add<2, 5, 6>();
      if constexpr (wide > 1) Tiles::multiply_add<3, 5, 7>();
    }
  }
  for_each_sum([]<int tile>(Real* sums) { Tiles::store<tile>(sums, kPanelBytes); });
}

inline void rescale(const Product& p) {
  for (int lane = 0; lane < p.vectors * kLanes; lane += kLanes) {
    const Vec factor = load(p.keep + lane);
    if (!bits_of(factor != 1)) continue;
    Real* const end = p.c + p.rows * kPanel;
    for (Real* sum = p.c + lane; sum < end; sum += kPanel) store(sum, load(sum) * factor);
  }
}

inline void multiply_run(const Product& p, Start start, Lookahead& lookahead) {
  for (int row = 0; row < p.rows; row += kTileRows) {
    lookahead.step();
    for (int vector = 0; vector < p.vectors; vector += 2) {
      with_constant<2>((p.rows - row) / kRowStep, [&]<int high>() {
        with_constant<2>(p.vectors - vector, [&]<int wide>() {
          multiply_tiles<high, wide>(p, start, row, vector * kLanes);
        });
      });
    }
  }
}

// `a_step` must be 1.
FMHA_NOINLINE void multiply(const Product& p, Lookahead& lookahead) {
  if (p.keep) rescale(p);
  Product part = p;
  for (int first = 0; first < p.depth; first += p.run) {
    part.a = p.a + first;
    part.b = p.b + first * kPanel;
    part.depth = lesser(p.run, p.depth - first);
    multiply_run(part, p.keep || first > 0 ? Start::from_c : Start::from_zero, lookahead);
  }
}

}  // namespace fmha::cpu::FMHA_VARIANT
