// A float32 number as the exact sum of three bfloat16 parts, and products of such matrices.
#pragma once

#include "sm90/shared/products.cuh"

namespace fmha::cuda::sm90::float32 {

constexpr int kParts = 3;

// The parts of two neighbours, the largest first. The first two stay finite, so that an infinity
// meets only the first part of the other factor, and no zero or opposite sign in the rest.
FMHA_DEVICE void split_pair(float low, float high, uint32_t (&parts)[kParts]) {
#pragma unroll
  for (int i = 0; i < kParts - 1; ++i) {
    asm("cvt.rn.satfinite.bf16x2.f32 %0, %1, %2;" : "=r"(parts[i]) : "f"(high), "f"(low));
    low -= __uint_as_float(parts[i] << 16);
    high -= __uint_as_float(parts[i] & 0xffff0000);
  }
  parts[kParts - 1] = pack<BFloat16>(low, high);
}

// Starts d = a b from the six products of parts that float32 can see. Tensor cores cut each
// addition toward zero, so the small products go first, while the sum is small too.
template <int kDepth, int N, class A, class B>
FMHA_DEVICE void start_full_product(float (&d)[N], A part_of_a, B part_of_b) {
#pragma unroll
  for (int order = kParts - 1; order >= 0; --order) {
#pragma unroll
    for (int i = 0; i <= order; ++i) {
      const Sum sum = order == kParts - 1 && i == 0 ? Sum::kOverwrite : Sum::kAdd;
      start_product<BFloat16, kDepth>(d, part_of_a(i), part_of_b(order - i), sum);
    }
  }
}

// Whether four channels can move at once.
FMHA_DEVICE bool has_whole_pieces(const fmha_tensor& t) {
  return t.stride[3] == 1 && (t.shape[3] | t.stride[0] | t.stride[1] | t.stride[2]) % 4 == 0 &&
         reinterpret_cast<uintptr_t>(t.data) % 16 == 0;
}

// 64 rows in shared memory: for each part, panels as copies.cuh lays them out.
template <int kChannels>
using PartsOfTile = uint8_t[kParts][2 * kGroupRows * kChannels];

// The same rows on their way there, in the registers of the whole block.
template <int kChannels, int kThreads>
class Arriving {
 public:
  // `row_at(r)` is the address of a row before `rows`. What lies past the tensor becomes zero.
  template <class RowAt>
  FMHA_DEVICE void fetch(const fmha_tensor& t, bool in_pieces, int rows, int first_channel,
                         RowAt row_at) {
    const int channels = int(t.shape[3]) - own_channel();
    const float* starts[kOwnRows];
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) starts[i] = own_row(i) < rows ? row_at(own_row(i)) : nullptr;
    const auto fill = [&](auto load) {
#pragma unroll
      for (int i = 0; i < kOwnRows * kPanels; ++i) {
        const int row = i / kPanels, first = first_channel + i % kPanels * kPanelChannels;
        float4& x = held_[row][i % kPanels] = {};
        load(x, starts[row], own_channel() + first, own_row(row) < rows ? channels - first : 0);
      }
    };
    if (in_pieces) {
      fill([](float4& x, const float* row, int channel, int count) {
        if (count > 0) x = *reinterpret_cast<const float4*>(row + channel);
      });
    } else {
      fill([&](float4& x, const float* row, int channel, int count) {
        if (count > 0) x.x = row[channel * t.stride[3]];
        if (count > 1) x.y = row[(channel + 1) * t.stride[3]];
        if (count > 2) x.z = row[(channel + 2) * t.stride[3]];
        if (count > 3) x.w = row[(channel + 3) * t.stride[3]];
      });
    }
  }

  FMHA_DEVICE void put(PartsOfTile<kChannels>& tile) const {
    const int place = own_row(0) * kPanelRowBytes + (2 * own_channel() ^ own_row(0) % 8 * 16);
#pragma unroll
    for (int i = 0; i < kOwnRows * kPanels; ++i) {
      const float4 x = held_[i / kPanels][i % kPanels];
      uint32_t first[kParts], second[kParts];
      split_pair(x.x, x.y, first);
      split_pair(x.z, x.w, second);
      const int row = i % kPanels * kGroupRows + i / kPanels * kRowsAtOnce;
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        *reinterpret_cast<uint2*>(&tile[part][row * kPanelRowBytes + place]) = {first[part],
                                                                                second[part]};
      }
    }
  }

 private:
  static constexpr int kPanels = kChannels / kPanelChannels;
  static constexpr int kRowsAtOnce = kThreads / 16, kOwnRows = kGroupRows / kRowsAtOnce;

  static FMHA_DEVICE int own_row(int i) { return threadIdx.x / 16 + i * kRowsAtOnce; }
  static FMHA_DEVICE int own_channel() { return threadIdx.x % 16 * 4; }

  float4 held_[kOwnRows][kPanels];
};

}  // namespace fmha::cuda::sm90::float32
