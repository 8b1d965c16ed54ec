// Which of a thread's weights dropout keeps. A draw serves 16 rows of one key, so the lanes that
// hold a fragment share out its draws and exchange the bits.
#pragma once

#include "device/places.cuh"
#include "device/problem.hpp"

namespace fmha::cuda {

// The whole warp makes these together. A fragment's first row must be a multiple of 16, and that of
// a transposed one a multiple of its rows, which are 16, 32 or 64.
template <class Places, int N>
class Kept {
 public:
  static constexpr int kWords = (N + 31) / 32;
  uint32_t words[kWords];

  Kept() = default;

  FMHA_DEVICE Kept(const Problem& p, const Corner& at) {
    const Dropout dropout = p.dropout.loaded();
    draw(Places{}, dropout, dropout.stream(at.sequence, at.head), at);
  }

  FMHA_DEVICE bool operator[](int i) const { return words[i / 32] & 1u << bit(Places{}, i % 32); }

  // What is kept still lacks its factor, `dropout_scale`.
  template <class Real>
  FMHA_DEVICE void drop(Real (&weights)[N]) const {
#pragma unroll
    for (int i = 0; i < N; ++i) weights[i] = (*this)[i] ? weights[i] : 0;
  }

 private:
  // The top byte has a bit for each of eight bytes, set if adding 256 - threshold does not carry.
  // A threshold of 0 keeps all, which its factor of 0 undoes.
  static FMHA_DEVICE uint32_t below(uint32_t threshold, uint32_t low, uint32_t high) {
    const uint32_t excess = (-threshold & 255) * 0x01010101;
    const auto no_carries = [&](uint32_t x) {
      const uint32_t sum = (x & 0x7f7f7f7f) + (excess & 0x7f7f7f7f);
      return ~((x & excess) | (sum & (x | excess))) & 0x80808080;
    };
    return (no_carries(low) >> 4 | no_carries(high)) * 0x00204081;
  }

  static FMHA_DEVICE uint32_t top_bytes(const uint32_t (&x)[4]) {
    return __byte_perm(__byte_perm(x[0], x[1], 0x73), __byte_perm(x[2], x[3], 0x73), 0x5410);
  }

  // In each byte, bit j of the lane with fragment row r trades places with bit r of row j's.
  static FMHA_DEVICE uint32_t transposed(uint32_t x) {
#pragma unroll
    for (int step = 4; step > 0; step /= 2) {
      const uint32_t lower = step == 4 ? 0x0f0f0f0f : step == 2 ? 0x33333333 : 0x55555555;
      const bool is_upper = first_row() & step;
      const uint32_t stays = is_upper ? ~lower : lower;
      const uint32_t other = __shfl_xor_sync(kAllLanes, x, 4 * step);
      x = (x & stays) | (__funnelshift_l(other, other, is_upper ? -step : step) & ~stays);
    }
    return x;
  }

  // Of each 64 keys, a lane draws all 16 rows of two.
  FMHA_DEVICE void draw(InFragment, const Dropout& dropout, uint64_t stream, const Corner& at) {
    const bool is_late = Dropout::byte_of(at.row) >= 8;
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      uint32_t bytes[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        uint32_t x[4];
        dropout.draw(stream, (at.row & -16) | 8 * row_of(i),
                     at.key + 64 * word + 8 * first_row() + column_of(i), x);
        bytes[i] = below(dropout.threshold, is_late ? x[2] : x[0], is_late ? x[3] : x[1]);
      }
      words[word] = transposed(top_bytes(bytes));
    }
  }
  static FMHA_DEVICE constexpr int bit(InFragment, int i) { return i % 4 * 8 + i / 4; }

  // Each lane of a quad draws 32 rows of one key.
  FMHA_DEVICE void draw(InTransposedFragment, const Dropout& dropout, uint64_t stream,
                        const Corner& at) {
    static_assert(N <= 32);
    uint32_t bytes[4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint32_t x[4];
      dropout.draw(stream, (at.row & -32) + (lane() & 2) * 16 + 8 * half, at.key + lane() % 2 * 8,
                   x);
      bytes[half] = below(dropout.threshold, x[0], x[1]);
      bytes[half + 2] = below(dropout.threshold, x[2], x[3]);
    }
    const uint32_t rows = top_bytes(bytes);
    words[0] = 0;
#pragma unroll
    for (int from = 0; from < (N > 16 ? 4 : 2); ++from) {
      words[0] |= (__shfl_sync(kAllLanes, rows, from, 4) >> (at.row & 31) & 0x03030303) << 2 * from;
    }
  }
  static FMHA_DEVICE constexpr int bit(InTransposedFragment, int i) {
    return column_of(i) % 32 + 2 * row_of(i) + column_of(i) / 32 * 4;
  }

  // A draw for each weight, which is little beside its products on the ordinary cores.
  template <int kCount, int kStep>
  FMHA_DEVICE void draw(AlongRows<kCount, kStep>, const Dropout& dropout, uint64_t stream,
                        const Corner& at) {
    static_assert(N <= 32);
    words[0] = 0;
#pragma unroll 1
    for (int i = 0; i < N; ++i) {
      words[0] |=
          uint32_t{dropout.keeps(stream, at.row + Places::row(i), at.key + Places::column(i))} << i;
    }
  }
  template <int kCount, int kStep>
  static FMHA_DEVICE constexpr int bit(AlongRows<kCount, kStep>, int i) {
    return i;
  }
};

template <class Real>
FMHA_DEVICE Real dropout_scale(const Problem& p) {
  return std::is_same_v<Real, double> ? p.dropout_scale : p.dropout_scale_f32;
}

}  // namespace fmha::cuda
