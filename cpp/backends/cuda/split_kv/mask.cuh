// Reads a warp's part of the mask and the ranges where they lie, as the bits that hide_unset takes.
#pragma once

#include "sparse/shown.cuh"
#include "split_kv/work.cuh"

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
FMHA_DEVICE bool read_mask(uint32_t (&shown)[2][kWords], const Problem& p, bool is_sparse, const Work& work,
                           const Row (&rows)[2], int first_key) {
  const int column = lane() % 4 * (kKeys / 4), key = first_key + column, end = work.keys.end;
  const Corner corners[] = {{work.sequence, rows[0].head, rows[0].index, key},
                            {work.sequence, rows[1].head, rows[1].index, key}};
  uint32_t any = 0, runs[2] = {~0u, ~0u};
  if (is_sparse) sparse::find_shown<kKeys / 4>(runs, p, corners, end);
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    uint32_t own = runs[row];
    if (!is_sparse || p.has_dense_mask) {
      const int64_t offset = offset_of(p.mask, work.sequence, rows[row].head, rows[row].index);
      own &= shown_run<kKeys / 4>(p.mask, offset, key, end);
    }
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
