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

FMHA_DEVICE Rows keys_in_a_row(const Problem& p, const KeyRun& run, int key) {
  return {present(p.seqstart_k) ? 0 : run.sequence, run.head, run.start + key,
          run.wanted.end - key};
}

// The `rows` keys from `key` on, which lie in one page. None if that page must not be read. The run
// must not be empty.
FMHA_DEVICE Rows box_in_pages(const Problem& p, const KeyRun& run, int key, int rows) {
  // Without a branch, a thread's several lookups wait together.
  const int count = key + rows > run.wanted.begin ? run.wanted.end - key : 0;
  const int page = page_of(p, run.sequence, p.page_size.quotient(min(key, run.wanted.end - 1)));
  return {page, run.head, int(p.page_size.remainder(key)), count};
}

FMHA_DEVICE Rows box_of(const Problem& p, const KeyRun& run, int key, int rows) {
  return present(p.page_table) ? box_in_pages(p, run, key, rows) : keys_in_a_row(p, run, key);
}

// The whole warp calls this, and one lane `start(at, i)` for each i below `count`, with lane i's
// coordinates. Were each lane to start its own copies, they would take longer.
template <class Start>
FMHA_DEVICE void for_boxes(Coordinates own, int count, Start start) {
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    Coordinates at = own;
    at.row = __shfl_sync(kAllLanes, own.row, i), at.fine = __shfl_sync(kAllLanes, own.fine, i);
    at.coarse = __shfl_sync(kAllLanes, own.coarse, i);
    if (elect()) start(at, i);
  }
}

// kWarps warps copy a tile's aligned 16-bit rows, which may each lie anywhere. They take four rows
// in turn, and each lane finds kOwn of its warp's. Channels past the tensor's become zeros.
template <int kRows, int kWarps>
class RowGatherer {
  static constexpr int kTurns = (kRows / 4 + kWarps - 1) / kWarps;

 public:
  static constexpr int kOwn = (kTurns + 7) / 8;

  FMHA_DEVICE explicit RowGatherer(int warp) : warp_(warp) {}

  // Lanes that are left over repeat the last row.
  FMHA_DEVICE int own_row(int i) const {
    return min(4 * ((8 * i + lane() / 4) * kWarps + warp_) + lane() % 4, kRows - 1);
  }

  // Starts to fill kPanels panels at `to`. Rows that are none become zeros.
  template <int kPanels>
  FMHA_DEVICE void load(uint32_t to, const fmha_tensor& t, const Rows (&own)[kOwn],
                        int first_channel) const {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const auto* data = static_cast<const uint16_t*>(t.data);
      const auto* mine = data + offset_of(t, own[i].batch, own[i].head, own[i].first);
      const uintptr_t address = own[i].count > 0 ? reinterpret_cast<uintptr_t>(mine) : 0;
#pragma unroll 1
      for (int turn = 8 * i; turn < min(8 * i + 8, kTurns); ++turn) {
        const auto* row = reinterpret_cast<const uint16_t*>(from_owner(address, turn));
        copy<kPanels>(to, turn, row + first_channel, row ? int(t.shape[3]) - first_channel : 0);
      }
    }
  }

  // The same with half the instructions, if all rows exist and the tensor `has_short_offsets`.
  template <int kPanels>
  FMHA_DEVICE void load_whole(uint32_t to, const fmha_tensor& t, const Rows (&own)[kOwn],
                              int first_channel) const {
    const auto* origin = static_cast<const uint16_t*>(t.data) + first_channel;
    uint32_t pieces[kOwn];
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const auto step = [&](int axis) { return uint32_t(t.stride[axis] >> 3); };
      pieces[i] = own[i].batch * step(0) + own[i].head * step(1) + own[i].first * step(2);
    }
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const uint64_t offset = from_owner(pieces[turn / 8], turn);
      copy<kPanels>(to, turn, origin + 8 * offset, int(t.shape[3]) - first_channel);
    }
  }

 private:
  template <class T>
  static FMHA_DEVICE T from_owner(T x, int turn) {
    return __shfl_sync(kAllLanes, x, turn % 8 * 4 + lane() / 8);
  }

  template <int kPanels>
  FMHA_DEVICE void copy(uint32_t to, int turn, const uint16_t* row, int channels) const {
    if (turn == kTurns - 1 && turn * kWarps + warp_ >= kRows / 4) return;
    const int first_row = 4 * warp_ + lane() / 8, later = 4 * kWarps * turn, piece = lane() % 8;
    const uint32_t first = to + first_row * kPanelRowBytes + (piece ^ first_row % 8) * 16;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      sm80::copy_async((first ^ later % 8 * 16) + (panel * kRows + later) * kPanelRowBytes,
                       row + 8 * piece + panel * kPanelChannels,
                       panel * kPanelChannels < channels - 8 * piece);
    }
  }

  const int warp_;
};

}  // namespace fmha::cuda::sm90
