// Which keys `key_ranges` and a `mask_block` show to a row, for the tiles that they break.
#pragma once

#include "device/masking.cuh"
#include "device/places.cuh"

namespace fmha::cuda::sparse {

// It may be reversed, and reach outside the keys.
FMHA_DEVICE Keys range_at(const fmha_tensor& ranges, int64_t offset) {
  if (ranges.dtype == FMHA_INT32) {
    const int32_t* bounds = static_cast<const int32_t*>(ranges.data) + offset;
    return {bounds[0], bounds[1]};
  }
  const int64_t* bounds = static_cast<const int64_t*>(ranges.data) + offset;
  return {int(clamp_to(bounds[0], 0, INT32_MAX)), int(clamp_to(bounds[1], 0, INT32_MAX))};
}

// Bit i is set if `first` + i is among the keys.
FMHA_DEVICE uint32_t bits_of(Keys keys, int first) {
  const auto before = [&](int key) { return __funnelshift_lc(~0u, 0, max(key, first) - first); };
  return before(keys.end) & ~before(keys.begin);
}

// Entries for the keys from `end` on are not read.
FMHA_DEVICE uint32_t shown_by_blocks(const Problem& p, Corner at, int end) {
  const int64_t row = offset_of(p.mask, at.sequence, at.head, p.block_rows.quotient(at.row));
  const int width = p.block_keys.value;
  uint32_t shown = 0;
#pragma unroll 1
  for (int block = p.block_keys.quotient(at.key); max(block * width, at.key) < end; ++block) {
    const uint32_t bits = bits_of({block * width, block * width + width}, at.key);
    shown |= mask_shows(p.mask, row + block * p.mask.stride[3]) ? bits : 0;
  }
  return shown;
}

// Bit i of each word is set if that corner's row is shown the key i further on, for i below kCount.
// The rows must exist. The bits for keys from `kv_len` on mean nothing.
template <int kCount, int N>
FMHA_DEVICE void find_shown(uint32_t (&shown)[N], const Problem& p, const Corner (&at)[N],
                            int kv_len) {
  constexpr uint32_t kAll = ~0u >> (32 - kCount);
  int64_t rows[N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    rows[i] = offset_of(p.key_ranges, at[i].sequence, at[i].head, at[i].row);
    shown[i] = p.ranges ? 0 : kAll;
  }
#pragma unroll 1
  for (int range = 0; range < p.ranges; ++range) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      shown[i] |= bits_of(range_at(p.key_ranges, rows[i] + 2 * range), at[i].key) & kAll;
    }
  }
  if (!p.has_blocks) return;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    shown[i] &= shown_by_blocks(p, at[i], min(at[i].key + kCount, kv_len));
  }
}

// The same for 64 keys of one row.
FMHA_DEVICE uint64_t shown_of_64(const Problem& p, Corner at, int kv_len) {
  uint32_t halves[2];
  find_shown<32>(halves, p, {at, {at.sequence, at.head, at.row, at.key + 32}}, kv_len);
  return uint64_t{halves[1]} << 32 | halves[0];
}

// Bit i is set if the thread's score i is shown. The whole warp calls this. Rows past `q_len`
// repeat the last.
template <class Places, int N>
FMHA_DEVICE uint32_t shown_scores(const Problem& p, Corner corner, int q_len, int kv_len) {
  const auto at = [&](int row, int key) {
    return Corner{corner.sequence, corner.head, min(corner.row + row, q_len - 1), corner.key + key};
  };
  uint32_t shown = 0;
  if constexpr (std::is_same_v<Places, InTransposedFragment>) {
    // Each lane finds the warp's 16 keys for two rows.
    const int row = 2 * lane() - first_column();
    uint32_t own[2];
    find_shown<16>(own, p, {at(row, -first_row()), at(row + 1, -first_row())}, kv_len);
#pragma unroll
    for (int i = 0; i < N; i += 4) {
      const uint32_t pair = __shfl_sync(kAllLanes, own[0] | own[1] << 16, i + lane() % 4);
      // The product brings bits 0, 16, 8 and 24 together, in that order.
      shown |= (pair >> first_row() & 0x01010101) * 0x01040208 >> 24 << i;
    }
  } else {
#pragma unroll 1
    for (int r = 0; r <= Places::row(N - 1); ++r) {
      const uint64_t keys = shown_of_64(p, at(Places::kRowStep * r, 0), kv_len);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (Places::row(i) == r) shown |= uint32_t(keys >> Places::column(i) & 1) << i;
      }
    }
  }
  return shown;
}

}  // namespace fmha::cuda::sparse
