// The two warps that turn each tile of fp8 values in place, since such a product needs its keys
// side by side. A panel is 128 keys of 128 channels, and blocks of 16 x 16 change places in pairs.
//
// Within each 16 keys the order becomes 0 1 8 9 2 3 10 11 and so on, which is the order in which
// the threads hold their weights.
#pragma once

#include "sm90/forward/layout.cuh"

namespace fmha::cuda::sm90::forward {

constexpr int kTransposers = 2;

// A square is 2 x 2 blocks. Its place is the same in every lane, which spares address arithmetic.
class PanelTransposer {
 public:
  FMHA_DEVICE explicit PanelTransposer(uint32_t panel) {
    // Stored as channels 0 2 4 6 9 11 13 15 and then the rest, no two rows share a bank.
    const int channel = 2 * (lane() % 8) + (lane() / 8 ^ lane() / 4) % 2;
    from_ = panel + matrix_offset(0);
    to_ = panel + (lane() / 16 * 16 + channel) * kPanelRowBytes + channel % 8 * 16;
  }

  // Of the 4 x 4 squares, four have a row and a column that differ by each XOR `distance`. Each
  // warp takes two of them: mirror images, or both on the diagonal.
  FMHA_DEVICE void turn(int warp) const {
#pragma unroll 1
    for (int distance = 0; distance < 4; ++distance) {
      const int first = distance < 2 ? 2 * warp : warp, second = first ^ max(distance, 1);
      turn_two({first, first ^ distance, second, second ^ distance});
    }
  }

 private:
  static constexpr int kBlockRowBytes = 16 * kPanelRowBytes;

  // Moves two squares, given by row and column, to where they mirror the diagonal.
  FMHA_DEVICE void turn_two(const int (&places)[4]) const {
    const uint32_t first_bytes = lane() < 16 ? 0x6420 : 0x7531, second_bytes = first_bytes ^ 0x1111;
    uint32_t x[4][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int block_row = 2 * places[i / 2 * 2] + i % 2, column = places[i / 2 * 2 + 1];
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(x[i][0]), "=r"(x[i][1]), "=r"(x[i][2]), "=r"(x[i][3])
                   : "r"((from_ ^ 32 * column) + block_row * kBlockRowBytes)
                   : "memory");
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int block_row = 2 * places[i / 2 * 2] + i % 2, column = places[i / 2 * 2 + 1];
      store_block(
          (to_ ^ 16 * block_row) + 2 * column * kBlockRowBytes,
          {__byte_perm(x[i][0], x[i][1], first_bytes), __byte_perm(x[i][0], x[i][1], second_bytes),
           __byte_perm(x[i][2], x[i][3], first_bytes),
           __byte_perm(x[i][2], x[i][3], second_bytes)});
    }
  }

  uint32_t from_, to_;
};

template <class L>
FMHA_DEVICE void transpose_values(typename L::Shared& shared, int warp) {
  static_assert(L::kKeys == 128);
  for (Cursor<L::kSlots> cursor, turned;;) {
    cursor.advance();
    const auto at = cursor.advance();
    shared.ring.wait_until_filled(at);
    const bool stops = shared.steps[at.slot][0] & kStop;
#pragma unroll 1
    for (int panel = 0; panel < L::kDv / 128; ++panel) {
      PanelTransposer(shared_address(shared.tiles[at.slot]) + panel * 128 * 128).turn(warp);
    }
    fence_shared_for_copies();
    __syncwarp();
    shared.turned[turned.advance().slot].arrive_as_warp();
    if (stops) return;
  }
}

}  // namespace fmha::cuda::sm90::forward
