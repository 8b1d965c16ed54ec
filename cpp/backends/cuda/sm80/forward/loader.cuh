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
template <int kBytes, int kDim, int kDimV>
FMHA_DEVICE void prefetch_keys(const Params& params, const Work& work) {
#if __CUDA_ARCH__ >= 900
  const int key = work.keys.begin + threadIdx.x;
  if (key >= work.keys.end || threadIdx.x >= params.partition.keys_to_prefetch) return;
#pragma unroll
  for (const Side side : {split_kv::kKeySide, split_kv::kValueSide}) {
    const fmha_tensor& t = tensor_of(params.problem, side);
    const char* row = static_cast<const char*>(work.origins[side]) + key * t.stride[2] * kBytes;
#pragma unroll
    for (int byte = 0; byte < (side == split_kv::kValueSide ? kDimV : kDim) * kBytes; byte += 128) {
      if (byte < int(t.shape[3]) * kBytes) prefetch_line(row + byte);
    }
  }
#endif
}

// Loads k or v from `first_key` on, as one group of copies, even if an empty one. Keys past the
// block's last become zero, so that what lies there cannot matter. Elements of 1 byte lie in the
// tile in pairs, and their scales go to `scales`.
template <int kBytes, int kWarps, Pages kPages, Side kSide, int kKeys, int kColumns>
FMHA_DEVICE void load_keys(const Params& params, const Work& work, int first_key,
                           Tile<kKeys, kColumns> tile, uint32_t scales) {
  constexpr int kRun = kKeys / kWarps;
  static_assert(kRun <= 32);
  const Problem& p = params.problem;
  const fmha_tensor& t = tensor_of(p, kSide);
  const int end = work.keys.end, columns = uint32_t(t.shape[3]) * kBytes / 2;
  if (first_key < end) {
    const char* origin = static_cast<const char*>(work.origins[kSide]);
    // Each lane finds one of the warp's rows, so any page size costs the same.
    const int own_row = threadIdx.x / 32 * kRun + lane() % kRun;
    split_kv::KeyPlace place{0, min(first_key + own_row, end - 1)};
    if (kPages == Pages::kMaybe && present(p.page_table)) {
      place = work.place_of(p, place.row);
      const int64_t offset = place.offset_in(t) * kBytes;
      tile.template fill<kWarps>(end - first_key, columns, [&](int i, int column) {
        return reinterpret_cast<const uint16_t*>(
            origin + 2 * column + __shfl_sync(kAllLanes, offset, 4 * i + lane() / 8));
      });
    } else {
      tile.template fill<kWarps>(end - first_key, columns,
                                 reinterpret_cast<const uint16_t*>(origin), first_key,
                                 kBytes * t.stride[2]);
    }
    if (kBytes == 1 && present(scales_of(p, kSide)) && lane() < kRun) {
      copy_word_async(scales + 4 * own_row, work.scale_of(p, kSide, place),
                      own_row < end - first_key);
    }
  }
  commit_copies();
}

}  // namespace fmha::cuda::sm80::forward
