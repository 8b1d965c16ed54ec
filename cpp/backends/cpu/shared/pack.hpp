// Turns rows of the caller's arrays into the operands of a product.
#pragma once

#include "shared/arena.hpp"
#include "simd/product.hpp"
#include "simd/shuffle.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// The operands in a sum over `count` elements.
FMHA_INLINE int operands_for(int count) { return int(round_up(count, kDepthStep)) / kPerOperand; }

// The rows of a panel that pack_lanes fills.
FMHA_INLINE int lane_height(RowFormat format) {
  return int(round_up(operands_for(format.count), kLanes));
}

// The place of a row's lane in an array of panels that are each `height` rows high.
FMHA_INLINE int lane_of(int row, int height) {
  return row / kPanel * kPanel * height + row % kPanel;
}

// Whether a row is already whole vectors of operands.
FMHA_INLINE bool holds_operands(RowFormat format) {
  const bool same_type = kPerOperand == 2 || format.dtype == kRealDtype;
  return same_type && format.stride == 1 && format.count % (kLanes * kPerOperand) == 0;
}

#if FMHA_ARITHMETIC_BF16
// The 32 elements of a row from `first` on, with zeros past its end. A null row is all zeros.
FMHA_INLINE __m512i load_pairs(RowFormat format, const char* row, int first) {
  if (!row) return __m512i{};
  const auto* from = reinterpret_cast<const uint16_t*>(row) + first * format.stride;
  const int count = format.count - first;
  if (format.stride == 1) {
    return count >= 32 ? load<__m512i>(from) : _mm512_maskz_loadu_epi16((1u << count) - 1, from);
  }
  uint16_t lanes[32] = {};
  for (int i = 0; i < lesser(count, 32); ++i) lanes[i] = from[i * format.stride];
  return load<__m512i>(lanes);
}

// Word indices that pair the 16 words from `a` on with the 16 from `b` on.
FMHA_INLINE __m512i pairing(int a, int b) {
  return __m512i(lane_numbers() * 0x10001 + (a | b << 16));
}
#endif

// For a row that lies along the summed axis. Fills whole vectors.
FMHA_INLINE void read_operands(RowFormat format, const char* row, Real* to) {
#if FMHA_ARITHMETIC_BF16
  for (int i = 0; i < format.count; i += 32) store(to + i / 2, load_pairs(format, row, i));
#else
  read_row(format, row, to);
#endif
}

// The same for several rows, `pitch` apart in `to`. A null row counts as zeros.
FMHA_NOINLINE void read_operand_rows(RowFormat format, const char* const* rows, int count, Real* to,
                                     int64_t pitch) {
  for (int j = 0; j < count; ++j, to += pitch) {
    if (!rows[j]) {
      std::memset(to, 0, lane_height(format) * sizeof(Real));
    } else if (holds_operands(format)) {
      const char* const row = rows[j];
      for (int i = 0; i < format.count / kPerOperand; i += kLanes)
        store(to + i, load(row + i * sizeof(Real)));
    } else {
      read_operands(format, rows[j], to);
    }
  }
}

// For rows that lie across the summed axis: each kPerOperand of them make one row of operands.
FMHA_INLINE void read_operands_across(RowFormat format, const char* const* rows, int count,
                                      Real* to, int64_t pitch) {
#if FMHA_ARITHMETIC_BF16
  for (int j = 0; j < count; j += 2, to += pitch) {
    const char *const even_row = rows[j], *const odd_row = rows[j + 1];
    const auto pair = [&](int i, int half, __m512i even, __m512i odd) {
      const __m512i order = pairing(half * kLanes, (2 + half) * kLanes);
      store(to + i + half * kLanes, _mm512_permutex2var_epi16(even, order, odd));
    };
    int i = 0;
    if (even_row && odd_row && format.stride == 1) {
      for (; i + 32 <= format.count; i += 32) {
        const auto even = load<__m512i>(even_row + 2 * i), odd = load<__m512i>(odd_row + 2 * i);
        pair(i, 0, even, odd);
        pair(i, 1, even, odd);
      }
    }
    for (; i < format.count; i += 32) {
      const __m512i even = load_pairs(format, even_row, i), odd = load_pairs(format, odd_row, i);
      pair(i, 0, even, odd);
      if (i + kLanes < format.count) pair(i, 1, even, odd);
    }
  }
#else
  read_operand_rows(format, rows, count, to, pitch);
#endif
}

// Stores two consecutive rows of a panel as operands. `to` is the first one's place.
FMHA_INLINE void store_operands(Real* to, Vec even, [[maybe_unused]] Vec odd) {
#if FMHA_ARITHMETIC_BF16
  store(to, _mm512_permutexvar_epi16(pairing(0, 16), __m512i(_mm512_cvtne2ps_pbh(odd, even))));
#else
  store(to, even);
  store(to + kPanel, odd);
#endif
}

// The same for rows that lie along the summed axis, `pitch` apart.
FMHA_INLINE void store_operands_along(Real* to, int pitch, Vec even, Vec odd) {
#if FMHA_ARITHMETIC_BF16
  const auto both = __m512i(_mm512_cvtne2ps_pbh(odd, even));
  store(to, _mm512_castsi512_si256(both));
  store(to + pitch, _mm512_extracti64x4_epi64(both, 1));
#else
  store(to, even);
  store(to + pitch, odd);
#endif
}

// Row i of `to` gets element i of each of kLanes rows. Works in whole squares.
FMHA_NOINLINE void transpose_rows(const Real* const* rows, int count, Real* to, int64_t pitch) {
  for (int first = 0; first < count; first += kLanes) {
    Vec square[kLanes];
    FMHA_UNROLL for (int i = 0; i < kLanes; ++i) square[i] = load(rows[i] + first);
    transpose(square);
    FMHA_UNROLL for (int i = 0; i < kLanes; ++i) store(to + (first + i) * pitch, square[i]);
  }
}

inline void transpose_block(const Real* from, int64_t from_pitch, int rows, int columns, Real* to,
                            int64_t to_pitch) {
  for (int first = 0; first < rows; first += kLanes) {
    const Real* sources[kLanes];
    for (int i = 0; i < kLanes; ++i) sources[i] = from + (first + i) * from_pitch;
    transpose_rows(sources, columns, to + first, to_pitch);
  }
}

// Makes kLanes rows that lie along the summed axis into one vector's width of a panel.
inline void pack_lanes(RowFormat format, const char* const* rows, Real* staging, Real* panel) {
  const int depth = operands_for(format.count);
  const Real* operands[kLanes];
  for (int i = 0; i < kLanes; ++i) {
    if (holds_operands(format)) {
      operands[i] = reinterpret_cast<const Real*>(rows[i]);
    } else if (i > 0 && rows[i] == rows[i - 1]) {
      operands[i] = operands[i - 1];
    } else {
      Real* staged = staging + i * pitch_for(depth);
      read_operands(format, rows[i], staged);
      operands[i] = staged;
    }
  }
  transpose_rows(operands, depth, panel, kPanel);
}

// The reverse: writes `count` of the lanes of one vector's width of a panel, scaled, as rows.
template <class Element>
FMHA_NOINLINE void unpack_lanes(RowFormat format, const Real* panel, Vec factor, char* const* rows,
                                int count) {
  for (int first = 0; first < format.count; first += kLanes, panel += kLanes * kPanel) {
    Vec square[kLanes];
    FMHA_UNROLL for (int i = 0; i < kLanes; ++i) square[i] = load(panel + i * kPanel) * factor;
    transpose(square);
    if (format.stride == 1 && first + kLanes <= format.count) {
      FMHA_UNROLL for (int i = 0; i < kLanes; ++i) {
        if (i < count) narrow(reinterpret_cast<Element*>(rows[i]) + first, square[i]);
      }
    } else {
      Vec spilled[kLanes];
      FMHA_UNROLL for (int i = 0; i < kLanes; ++i) spilled[i] = square[i];
      for (int i = 0; i < count; ++i) write_vector<Element>(format, rows[i], first, spilled[i]);
    }
  }
}

}  // namespace fmha::cpu::FMHA_VARIANT
