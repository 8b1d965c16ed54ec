// Bringing tiles of keys that may lie in pages: in boxes, or row by row.
#pragma once

#include "device/masking.cuh"
#include "sm80/shared/instructions.cuh"
#include "sm90/shared/gather.cuh"

namespace fmha::cuda::sm90 {

// One head of one sequence's keys.
struct KeyRun {
  int sequence, head, start;
  Keys wanted;  // pages outside these may be anyone's
};

// The `rows` keys from `key` on, which lie in one page. None if that page must not be read.
template <bool kMayBePaged = true>
FMHA_DEVICE Rows box_of(const Problem& p, const KeyRun& run, int key, int rows) {
  const int count = run.wanted.end - key;
  if (!kMayBePaged || !present(p.page_table)) {
    return {present(p.seqstart_k) ? 0 : run.sequence, run.head, run.start + key, count};
  }
  if (count <= 0 || key + rows <= run.wanted.begin) return {};
  return {int(page_of(p, run.sequence, p.page_size.quotient(key))), run.head,
          int(p.page_size.remainder(key)), count};
}

// Null if there is none.
FMHA_DEVICE const uint16_t* first_row_of(const fmha_tensor& t, Rows rows) {
  const auto* data = static_cast<const uint16_t*>(t.data);
  return rows.count > 0 ? data + offset_of(t, rows.batch, rows.head, rows.first) : nullptr;
}

// A warp starts to copy kCount aligned rows, lane i giving the address of row i, into kPanels
// panels of kRows. A null row, and channels past `channels`, become zeros.
template <int kCount, int kRows, int kPanels>
FMHA_DEVICE void gather_rows(uint32_t to, const uint16_t* own_row, int first_channel, int channels) {
  const int channel = first_channel + lane() % 8 * 8;
  const uint32_t first = to + lane() / 8 * kPanelRowBytes + (lane() % 8 ^ lane() / 8) * 16;
#pragma unroll 1
  for (int eight = 0; eight < kCount; eight += 8) {
#pragma unroll
    for (int i = 0; i < 8; i += 4) {
      const auto* row = reinterpret_cast<const uint16_t*>(
          __shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(own_row), eight + i + lane() / 8));
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        sm80::copy_async((first ^ i * 16) + (panel * kRows + eight + i) * kPanelRowBytes,
                         row + channel + panel * kPanelChannels,
                         row && panel * kPanelChannels < channels - channel);
      }
    }
  }
}

}  // namespace fmha::cuda::sm90
