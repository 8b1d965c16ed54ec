// Adds the bias and ALiBi to a tile of scores, and hides what the band and the ranges do, for both
// passes.
#pragma once

#include "shared/device/ranges.hpp"
#include "shared/device/terms.hpp"
#include "shared/device/tile.hpp"

namespace fmha::ck {

// For a thread whose elements, laid out as L says, are all of one head.
template <typename L, fmha_dtype dtype, uint32_t features>
class Adjuster {
 public:
  __device__ Adjuster(const fmha_attention& a, const Band& band, int sequence, int head)
      : a_(a),
        band_(band),
        ranges_{a, band, sequence, head},
        alibi_(a, band, sequence, head),
        bias_(address_in<float>(a.bias, sequence, head)) {}

  // The tile has these rows and keys, and the thread's first element is in `row` and `key`.
  __device__ __forceinline__ void apply(float* scores, Range rows, Range keys, int row,
                                        int key) const {
    const Place first{opaque(row), opaque(key)};
    if (features & FMHA_BIAS && present(a_.bias)) add_bias(scores, first);
    if (features & FMHA_ALIBI && present(a_.alibi_slopes)) add_alibi(scores, first);
    if (!band_.shows_all(rows, keys)) hide(scores, first);
    if (features & FMHA_KEY_RANGES && present(a_.key_ranges) &&
        !ranges_show_all(rows, keys, first)) {
      hide_outside_ranges(scores, first);
    }
  }

 private:
  // Keeps the compiler from working out a part of each element's place before the loop, which
  // would take a register for each.
  __device__ static int opaque(int x) {
    asm volatile("" : "+v"(x));
    return x;
  }

  // Keys past the last read the next row, or the slack after the array, and are then hidden.
  __device__ __forceinline__ void add_bias(float* scores, Place first) const {
    constexpr int kRun = std::min(L::kRun, 4);
#pragma unroll
    for (int i = 0; i < L::kCount; i += kRun) {
      const int row = min(first.row + L::offset(i).row, band_.rows - 1);
      const auto bias =
          load_run<kRun>(bias_ + row * a_.bias.stride[2] + first.column + L::offset(i).column);
      for (int j = 0; j < kRun; ++j) scores[i + j] = fmaf(bias.values[j], kLog2E, scores[i + j]);
    }
  }

  __device__ __forceinline__ void add_alibi(float* scores, Place first) const {
#pragma unroll
    for (int i = 0; i < L::kCount; ++i) {
      const float distance = alibi_.nearest_key(first.row + L::offset(i).row) - first.column;
      scores[i] = alibi_.added_to<dtype>(scores[i], distance - L::offset(i).column);
    }
  }

  __device__ __forceinline__ void hide(float* scores, Place first) const {
#pragma unroll
    for (int i = 0; i < L::kCount; ++i) {
      const int row = first.row + L::offset(i).row;
      const Range keys = band_.keys_of({row, row + 1});
      const Range columns{keys.begin - first.column, keys.end - first.column};
      const bool is_seen = columns.has(L::offset(i).column) & (row < band_.rows);
      scores[i] = is_seen ? scores[i] : -kInfinity;
    }
  }

  // For the whole wave. Where a thread has several rows, the lanes ask about a row each.
  __device__ __forceinline__ bool ranges_show_all(Range rows, Range keys, Place first) const {
    const int row = L::kOneRow ? first.row : rows.begin + threadIdx.x % (rows.end - rows.begin);
    return !__builtin_amdgcn_ballot_w64(!ranges_.shows_all(row, keys));
  }

  __device__ __forceinline__ void hide_outside_ranges(float* scores, Place first) const {
    uint32_t seen[ceil_div(L::kCount, 32)] = {};  // a bit for each element
#pragma nounroll
    for (int range = 0; range < ranges_.count(); ++range) {
#pragma unroll
      for (int start = 0; start < (L::kOneRow ? 1 : L::kCount); ++start) {
        if (!L::starts_row(start)) continue;
        const Range keys = ranges_.of(first.row + L::offset(start).row, range);
        const Range columns{keys.begin - first.column, keys.end - first.column};
#pragma unroll
        for (int i = 0; i < L::kCount; ++i) {
          if (L::offset(i).row != L::offset(start).row) continue;
          seen[i / 32] =
              opaque(seen[i / 32] | uint32_t{columns.has(L::offset(i).column)} << i % 32);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < L::kCount; ++i) {
      scores[i] = seen[i / 32] >> i % 32 & 1 ? scores[i] : -kInfinity;
    }
  }

  const fmha_attention& a_;
  const Band& band_;
  HeadRanges ranges_;
  Alibi alibi_;
  const Global<float>* bias_;
};

}  // namespace fmha::ck
