// Spares a block the keys that a padding mask hides at either end of its split.
#pragma once

#include "split_kv/work.cuh"

namespace fmha::cuda::split_kv {

// The whole block calls this, before it loads any key.
FMHA_DEVICE void trim_to_mask(const Params& params, Work& work) {
  const auto& [p, partition] = params;
  if (!partition.trims_keys) return;
  const Row top = work.row(partition, 0), bottom = work.row(partition, work.rows - 1);
  const int rows = p.mask.stride[2] ? bottom.index - top.index + 1 : 1;
  const int64_t origin = offset_of(p.mask, work.sequence, top.head, top.index);

  Keys shown{INT32_MAX, 0};
  uint32_t count = 0;
  const auto scan = [&](auto shows) {
#pragma unroll 1
    for (int row = 0; row < rows; ++row) {
#pragma unroll 8
      for (int key = work.keys.begin + threadIdx.x; key < work.keys.end; key += blockDim.x) {
        const bool is_shown = shows(origin + offset_of(p.mask, 0, 0, row, key));
        shown.begin = min(shown.begin, is_shown ? key : INT32_MAX);
        shown.end = max(shown.end, is_shown ? key + 1 : 0);
        count += is_shown;
      }
    }
  };
  if (has_rows_of_bytes(p.mask)) {
    scan([&](int64_t offset) { return static_cast<const uint8_t*>(p.mask.data)[offset] != 0; });
  } else {
    scan([&](int64_t offset) { return mask_shows(p.mask, offset); });
  }

  shown = {__reduce_min_sync(kAllLanes, shown.begin), __reduce_max_sync(kAllLanes, shown.end)};
  count = __reduce_add_sync(kAllLanes, count);
  if (lane() == 0) {
    atomicMin(&work.shown.begin, shown.begin);
    atomicMax(&work.shown.end, shown.end);
    atomicAdd(&work.shown_count, count);
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    work.keys = work.shown_count ? work.shown : Keys{0, 0};
    work.seen_by_all.end = min(work.seen_by_all.end, work.keys.end);
    work.is_masked = work.shown_count != uint32_t(rows) * (work.keys.end - work.keys.begin);
  }
  __syncthreads();
}

}  // namespace fmha::cuda::split_kv
