// For a kernel whose only score option is a bias: the copy engine brings each step's tile of it,
// ahead of time, through a ring of its own.
#pragma once

#include "sm90/forward/layout.cuh"

namespace fmha::cuda::sm90::forward {

constexpr int kBiasPanelBytes = kGroupRows * kPanelRowBytes;

// If so, only one row of each panel is copied.
FMHA_DEVICE bool rows_share_bias(const Params& params) { return params.bias.box_rows == 1; }

// In the loading warp, where lane g has warpgroup g's step.
template <class L>
FMHA_DEVICE void load_bias(const Params& params, typename L::Shared& shared, Cursor<kBiasSlots> at,
                           const Job& job, uint32_t step) {
  Barrier& filled = shared.bias_ring.filled[at.slot];
  const bool is_wanted = lane() < L::kGroups && step & kVisible;
  const int groups = __popc(__ballot_sync(kAllLanes, is_wanted));
  shared.bias_ring.wait_until_free(at);
  if (lane() == 0) filled.arrive_expecting(groups * params.bias.box_rows * 2 * L::kKeys);
  __syncwarp();
  if (is_wanted) {
    const int row = job.first_row + lane() * kGroupRows;
    const Coordinates rows(params.bias, {job.sequence, job.head, rows_share_bias(params) ? 0 : row,
                                         job.end_row - row});
    const uint32_t to = shared_address(shared.bias[at.slot][lane()]);
#pragma unroll
    for (int key = 0; key < L::kKeys; key += kPanelChannels) {
      load_panel(params.bias, rows, (step >> kTileShift) * L::kKeys + key,
                 to + key / kPanelChannels * kBiasPanelBytes, filled);
    }
  }
  __syncwarp();
}

// From products to logits. `tile` is the warpgroup's.
template <class T, int N>
FMHA_DEVICE void scale_and_add_bias(float (&s)[N], const Params& params, uint32_t tile) {
  const int row = rows_share_bias(params) ? 0 : threadIdx.x / 32 % 4 * kWarpRows + lane() % 16;
#pragma unroll
  for (int block = 0; block < N / 8; ++block) {
    uint32_t pairs[4];
    load_block(pairs, tile + block / 4 * kBiasPanelBytes + matrix_offset(block % 4, row));
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float term = widen(T{uint16_t(pairs[i / 2] >> i % 2 * 16)});
      s[8 * block + i] = fmaf(s[8 * block + i], params.problem.scale_f32, term);
    }
  }
}

}  // namespace fmha::cuda::sm90::forward
