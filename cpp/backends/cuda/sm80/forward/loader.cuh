// Copies a block's queries, keys and values to shared memory, ahead of their use.
#pragma once

#include "sm80/shared/tile.cuh"
#include "split_kv/work.cuh"

namespace fmha::cuda::sm80::forward {

using split_kv::Params;
using split_kv::Side;
using split_kv::Work;

enum class Pages { kNever, kMaybe };

template <class T, int kWarps, int kRows, int kColumns>
FMHA_DEVICE void load_queries(const Params& params, const Work& work, Tile<kRows, kColumns> tile) {
  const fmha_tensor& q = params.problem.q;
  const int own_row = threadIdx.x / 32 * (kRows / kWarps) + lane() / 8;
  tile.template fill<kWarps>(kRows, q.shape[3], [&](int i, int column) {
    return static_cast<const T*>(q.data) + column +
           work.row_offset(q, work.row(params.partition, own_row + 4 * i));
  });
}

// Each thread asks for one of the block's first keys, which must not be paged, and its value.
template <class T, int kDim, int kDimV>
FMHA_DEVICE void prefetch_keys(const Params& params, const Work& work) {
#if __CUDA_ARCH__ >= 900
  const int key = work.keys.begin + threadIdx.x;
  if (key >= work.keys.end || threadIdx.x >= params.partition.keys_to_prefetch) return;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const Side side = Side(i);
    const fmha_tensor& t = tensor_of(params.problem, side);
    const T* row = static_cast<const T*>(work.origins[side]) + key * t.stride[2];
#pragma unroll
    for (int channel = 0; channel < (side == split_kv::kValueSide ? kDimV : kDim); channel += 64) {
      if (channel < int(t.shape[3])) prefetch_line(row + channel);
    }
  }
#endif
}

// Loads k or v from `first_key` on, as one group of copies, even if an empty one. Keys past the
// block's last become zero, so that what lies there cannot matter.
template <class T, int kWarps, Pages kPages, Side kSide, int kKeys, int kColumns>
FMHA_DEVICE void load_keys(const Params& params, const Work& work, int first_key,
                           Tile<kKeys, kColumns> tile) {
  constexpr int kRun = kKeys / kWarps;
  static_assert(kRun <= 32);
  const fmha_tensor& t = tensor_of(params.problem, kSide);
  const int end = work.keys.end;
  if (first_key < end) {
    const T* origin = static_cast<const T*>(work.origins[kSide]);
    if (kPages == Pages::kMaybe && present(params.problem.page_table)) {
      // Each lane finds one of the warp's rows, so any page size costs the same.
      const int key = first_key + threadIdx.x / 32 * kRun + lane() % kRun;
      const int64_t offset = work.key_offset(params, t, min(key, end - 1));
      tile.template fill<kWarps>(end - first_key, t.shape[3], [&](int i, int column) {
        return origin + column + __shfl_sync(kAllLanes, offset, 4 * i + lane() / 8);
      });
    } else {
      tile.template fill<kWarps>(end - first_key, t.shape[3], origin, first_key, 2 * t.stride[2]);
    }
  }
  commit_copies();
}

}  // namespace fmha::cuda::sm80::forward
