// The matrix product under every tiled kernel: elements of `a` are broadcast against the vectors
// of a panel `b`, into a panel `c`. A panel is a stack of rows of kPanel lanes.
#pragma once

#include "simd/fetch.hpp"

namespace fmha::cpu::FMHA_VARIANT {

constexpr int kPanelVectors = kRegisters / 8;
constexpr int kPanel = kPanelVectors * kLanes;

// An operand has the size of a Real, and holds this many neighbours along the summed axis.
#if FMHA_ARITHMETIC_BF16
constexpr int kPerOperand = 2;
#else
constexpr int kPerOperand = 1;
#endif

struct Product {
  const Real* a;
  int64_t a_pitch, a_step;  // from one row to the next, and from one operand to the next
  const Real* b;
  Real* c;
  int rows, depth, vectors;
  int run;           // operands summed apart from the rest, which limits rounding errors
  const Real* keep;  // each lane's factor for what c holds; null to overwrite it
  // If kFindsMaxima, the tiles that lie within these rows raise each lane of `maxima`.
  Real* maxima = nullptr;
  int maxima_begin = 0, maxima_end = 0;
};

// The `keep` of a product that is simply added to c.
inline constexpr struct Ones {
  alignas(Vec) Real lanes[kPanel] = {};

  constexpr Ones() {
    for (Real& lane : lanes) lane = 1;
  }
} kKeepAll;

}  // namespace fmha::cpu::FMHA_VARIANT

#if FMHA_ISA_AMX
#include "simd/product_amx.hpp"
#else
#include "simd/product_vector.hpp"
#endif
