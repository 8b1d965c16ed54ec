// Reads a warp's part of an explicit mask where it lies, as the bits that hide_unset takes.
#pragma once

#include "device/masking.cuh"

namespace fmha::cuda::split_kv {

// Whether a row shows each of kCount keys from `key` on. Those from `end` on are not read.
template <int kCount>
FMHA_DEVICE uint32_t shown_run(const fmha_tensor& mask, int64_t row_offset, int key, int end) {
  const int64_t offset = row_offset + key * mask.stride[3];
  const uint8_t* bytes = static_cast<const uint8_t*>(mask.data) + offset;
  uint32_t bits = 0;
  if (has_rows_of_bytes(mask) && key + kCount <= end &&
      reinterpret_cast<uintptr_t>(bytes) % 4 == 0) {
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      bits |= nonzero_bytes(*reinterpret_cast<const uint32_t*>(bytes + i)) << i;
    }
  } else {
#pragma unroll 1
    for (int i = 0; i < min(kCount, end - key); ++i) {
      bits |= uint32_t{mask_shows(mask, offset + i * mask.stride[3])} << i;
    }
  }
  return bits;
}

// Each lane of a quad reads a quarter of the kKeys keys of its two rows, and the quad pools them.
// Returns whether the warp has any key shown.
template <int kKeys, int kWords>
FMHA_DEVICE bool read_mask(uint32_t (&shown)[2][kWords], const fmha_tensor& mask,
                           const int64_t (&row_offsets)[2], int first_key, int end) {
  const int column = lane() % 4 * (kKeys / 4);
  uint32_t any = 0;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const uint32_t own = shown_run<kKeys / 4>(mask, row_offsets[row], first_key + column, end);
    any |= own;
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      uint32_t bits = column / 32 == word ? own << column % 32 : 0;
      bits |= __shfl_xor_sync(kAllLanes, bits, 1);
      shown[row][word] = bits | __shfl_xor_sync(kAllLanes, bits, 2);
    }
  }
  return __any_sync(kAllLanes, any);
}

}  // namespace fmha::cuda::split_kv
