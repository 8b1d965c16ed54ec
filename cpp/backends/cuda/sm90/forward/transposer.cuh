// The two warps that turn each tile of fp8 values in place, since such a product needs its keys
// side by side. A panel is 128 keys of 128 channels, and blocks of 16 x 16 change places in pairs.
//
// Within each 16 keys the order becomes 0 1 8 9 2 3 10 11 and so on, which is the order in which
// the threads hold their weights.
#pragma once

#include "sm90/forward/layout.cuh"

namespace fmha::cuda::sm90::forward {

constexpr int kTransposers = 2;

class PanelTransposer {
 public:
  FMHA_DEVICE explicit PanelTransposer(int warp) : warp_(warp) {}

  FMHA_DEVICE void turn(uint32_t panel) const {
    // Stored as channels 0 2 4 6 9 11 13 15 and then the rest, no two rows share a bank.
    const int channel = 2 * (lane() % 8) + (lane() / 8 ^ lane() / 4) % 2;
    const uint32_t first_bytes = lane() < 16 ? 0x6420 : 0x7531, second_bytes = first_bytes ^ 0x1111;
#pragma unroll
    for (int distance = 0; distance < 8; ++distance) {
      uint32_t x[2][4];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int row = own_block(distance, i);
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x[i][0]), "=r"(x[i][1]), "=r"(x[i][2]), "=r"(x[i][3])
                     : "r"(panel + place(row, row ^ distance, lane() % 16))
                     : "memory");
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int row = own_block(distance, i);
        store_block(panel + place(row ^ distance, row, channel),
                    {__byte_perm(x[i][0], x[i][1], first_bytes),
                     __byte_perm(x[i][0], x[i][1], second_bytes),
                     __byte_perm(x[i][2], x[i][3], first_bytes),
                     __byte_perm(x[i][2], x[i][3], second_bytes)});
      }
    }
  }

 private:
  static FMHA_DEVICE uint32_t place(int block_row, int block_column, int row) {
    return (16 * block_row + row) * kPanelRowBytes + (block_column ^ row % 8) * 16;
  }

  // Eight blocks have a row and a column that differ by each XOR `distance`. Each half of the warp
  // takes one of a pair: the mirror images, or two on the diagonal.
  FMHA_DEVICE int own_block(int distance, int i) const {
    const int pair = 2 * warp_ + i, top_bit = distance >= 4 ? 4 : distance >= 2 ? 2 : 1;
    return pair + (pair & -top_bit) ^ lane() / 16 * max(distance, 1);
  }

  const int warp_;
};

template <class L>
FMHA_DEVICE void transpose_values(typename L::Shared& shared, int warp) {
  static_assert(L::kKeys == 128 && L::kSlots % 2 == 0);
  for (Cursor<L::kSlots> cursor;;) {
    cursor.advance();
    const auto at = cursor.advance();
    shared.ring.wait_until_filled(at);
    const bool stops = shared.steps[at.slot][0] & kStop;
#pragma unroll 1
    for (int panel = 0; panel < L::kDv / 128; ++panel) {
      // `uniform` stops 32 addresses being worked out ahead of the loop, and spilled.
      PanelTransposer(uniform(warp)).turn(shared_address(shared.tiles[at.slot]) + panel * 128 * 128);
    }
    fence_shared_for_copies();
    __syncwarp();
    shared.turned[at.slot / 2].arrive_as_warp();
    if (stops) return;
  }
}

}  // namespace fmha::cuda::sm90::forward
