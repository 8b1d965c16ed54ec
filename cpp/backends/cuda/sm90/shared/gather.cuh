// Moves panels without the copy engine, for rows that are not made of aligned 16-byte pieces.
#pragma once

#include "sm90/shared/copies.cuh"

namespace fmha::cuda::sm90 {

// One of the warps that share a copy.
struct Share {
  int warp, warps;
};

// A 16-bit tensor's rows from `first_channel` on, which are made of aligned pieces of
// `piece_bytes`: 8, 4 or 2.
class LooseRows {
 public:
  FMHA_DEVICE LooseRows(const fmha_tensor& t, int piece_bytes, Rows rows, int first_channel)
      : t_(t),
        first_(static_cast<uint16_t*>(t.data) +
               offset_of(t, rows.batch, rows.head, rows.first, first_channel)),
        count_(rows.count),
        first_channel_(first_channel),
        piece_bytes_(piece_bytes),
        lane_(__shfl_xor_sync(kAllLanes, lane() ^ 1, 1)) {}

  // Starts to fill kPanels panels, with zeros past the last row and channel. A warp takes eight
  // rows at a time.
  template <int kRows, int kPanels>
  FMHA_DEVICE void load(uint32_t to, Share share) const {
    const auto in_eights = [&](auto load_eight) {
#pragma unroll 1
      for (int row = 8 * share.warp; row < kRows; row += 8 * share.warps) {
        load_eight(row, to + row * kPanelRowBytes);
      }
    };
    if (piece_bytes_ == 8) {
      in_eights([&](int row, uint32_t at) { load_pieces<8, kRows, kPanels>(row, at); });
    } else if (piece_bytes_ == 4) {
      in_eights([&](int row, uint32_t at) { load_pieces<4, kRows, kPanels>(row, at); });
    } else {
      in_eights([&](int row, uint32_t at) { load_elements<kRows, kPanels>(row, at); });
    }
  }

  // Stores a warp's accumulator through its own panel of shared memory.
  template <auto kPack, int N>
  FMHA_DEVICE void store(const float (&accumulator)[N], uint32_t staging) const {
#pragma unroll
    for (int panel = 0; 32 * panel < N; ++panel) {
      __syncwarp();
      stage_panel<kPack>(accumulator, panel, staging);
      __syncwarp();
      store_panel(panel * kPanelChannels + 2 * lane_, staging);
    }
  }

 private:
  FMHA_DEVICE int channels() const { return int(t_.shape[3]) - first_channel_; }
  static FMHA_DEVICE uint32_t place(uint32_t row, uint32_t byte) {
    return row * kPanelRowBytes + (byte ^ row % 8 * 16);
  }

  template <int kBytes, int kRows, int kPanels>
  FMHA_DEVICE void load_pieces(int first_row, uint32_t to) const {
    constexpr int kLanes = kPanelRowBytes / kBytes, kAtOnce = 32 / kLanes;
    const int own_row = uint32_t(lane_) / kLanes, channel = uint32_t(lane_) % kLanes * kBytes / 2;
    const uint16_t* from = first_ + (first_row + own_row) * t_.stride[2] + channel;
    const int rows_left = count_ - first_row - own_row;
    // These warps are bound by their count of instructions. `to` starts a swizzle's eight rows.
    const uint32_t first = to + place(own_row, 2 * channel);
#pragma unroll
    for (int i = 0; i < 8; i += kAtOnce, from += kAtOnce * t_.stride[2]) {
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const bool wanted = i < rows_left && panel * kPanelChannels < channels() - channel;
        asm volatile(
            "{ .reg .pred ignore; setp.eq.u32 ignore, %2, 0;\n"
            "cp.async.ca.shared.global [%0], [%1], %3, ignore; }" ::"r"(
                (first ^ i * 16) + (panel * kRows + i) * kPanelRowBytes),
            "l"(from + panel * kPanelChannels), "r"(uint32_t{wanted}), "n"(kBytes));
      }
    }
  }

  template <int kRows, int kPanels>
  FMHA_DEVICE void load_elements(int first_row, uint32_t to) const {
#pragma unroll 1
    for (int panel = 0; panel < kPanels; ++panel, to += kRows * kPanelRowBytes) {
      const int channel = panel * kPanelChannels + 2 * lane_;
      const uint16_t* from = first_ + offset_of(t_, 0, 0, first_row, channel);
      uint16_t low[8] = {}, high[8] = {};
#pragma unroll
      for (int i = 0; i < 8; ++i, from += t_.stride[2]) {
        if (i < count_ - first_row && channel < channels()) low[i] = __ldca(from);
        if (i < count_ - first_row && channel + 1 < channels())
          high[i] = __ldca(from + t_.stride[3]);
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        asm volatile("st.shared.v2.b16 [%0], {%1, %2};" ::"r"(to + place(i, 4 * lane_)),
                     "h"(low[i]), "h"(high[i]));
      }
    }
  }

  FMHA_DEVICE void store_panel(int channel, uint32_t from) const {
    uint16_t* to = first_ + channel * t_.stride[3];
#pragma unroll 1
    for (int row = 0; row < min(count_, kWarpRows); ++row, to += t_.stride[2]) {
      uint32_t pair;
      asm volatile("ld.shared.b32 %0, [%1];" : "=r"(pair) : "r"(from + place(row, 4 * lane_)));
      if (piece_bytes_ > 2) {
        if (channel < channels()) *reinterpret_cast<uint32_t*>(to) = pair;
      } else {
        if (channel < channels()) to[0] = pair;
        if (channel + 1 < channels()) to[t_.stride[3]] = pair >> 16;
      }
    }
  }

  const fmha_tensor& t_;
  uint16_t* const first_;
  const int count_, first_channel_, piece_bytes_;
  // Hidden from the compiler, which would keep each piece size's addresses from tile to tile.
  const int lane_;
};

// Each thread that loads arrives, and holds the phase open until its own pieces have landed.
// Whoever then gives the panels to the tensor cores must first call `fence_shared_for_copies`.
FMHA_DEVICE void arrive_when_loaded(Barrier& barrier) {
  asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(barrier.address())
               : "memory");
  barrier.arrive();
}

}  // namespace fmha::cuda::sm90
