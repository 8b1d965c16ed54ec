// How the copy engine sees a tensor [batch, head, row, channel] in units of 16 bits.
//
// A copy moves a panel: `box_rows` rows of 64 (or 32) channels. It must stop at a sequence's last
// row, where the tensor goes on with anything, NaN included. So the map's row axis is just one box
// long, and its end cuts the copy short: the engine reads zeros past it, and writes nothing there.
// Two more axes add any 64-bit offset, which slides that end to the row wanted. The offset may be
// negative, and wraps. The map's origin cannot move back instead: the engine touches it whenever
// a box is out of bounds.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <numeric>

#include "fmha/message.hpp"
#include "fmha/status.h"
#include "fmha/tensor.hpp"

namespace fmha::cuda::sm90 {

constexpr int kPanelChannels = 64;
constexpr int kPanelRowBytes = 128;

// The two offset axes each have 2^30 places, of 2^4 and 2^34 bytes.
constexpr int kOffsetBits = 30, kFineShift = 4, kCoarseShift = kFineShift + kOffsetBits;

struct RowMap {
  CUtensorMap map;
  int64_t batch_bytes, head_bytes, row_bytes;
  int32_t box_rows;
};

// The keys in one copy, which must not cross a page. `page_size` is 0 without pages.
inline int box_rows(int page_size, int tile_keys) { return std::gcd(page_size, tile_keys); }

// Whether 32 bits count the 16-byte pieces from a 16-bit tensor's start to any of its rows.
inline bool has_short_offsets(const fmha_tensor& t) {
  const double last = double(t.shape[0] - 1) * t.stride[0] + double(t.shape[1] - 1) * t.stride[1] +
                      double(t.shape[2] - 1) * t.stride[2];
  return (t.stride[0] | t.stride[1] | t.stride[2]) >= 0 && last < 0x1p35;
}

// Declines, returning 0, a tensor with aligned rows that no map can describe.
inline int32_t accept_mappable(const char* name, const fmha_tensor& t, fmha_message* why) {
  if (!t.shape[0] || !t.shape[1] || !t.shape[2] || !t.shape[3])
    return FMHA_DECLINE(why, "%s is empty", name);
  const long long longest = std::max({t.shape[0], t.shape[2], t.shape[3]}), stride = t.stride[2];
  if (longest > FMHA_MAX_LENGTH)
    return FMHA_DECLINE(why, "%s has an axis of %lld, past 2^30 - 1", name, longest);
  if (t.shape[2] > 1 && (stride <= 0 || stride >= 1ll << 39)) {
    return FMHA_DECLINE(why, "the rows of %s lie %lld apart, which TMA cannot follow", name,
                        stride);
  }
  return 1;
}

fmha_status map_rows(const fmha_tensor& tensor, int box_rows, RowMap& map, fmha_message* error,
                     int box_channels = kPanelChannels);

}  // namespace fmha::cuda::sm90
