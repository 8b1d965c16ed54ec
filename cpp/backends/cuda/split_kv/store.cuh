// From a warp's accumulator to the output, or to the partial results of a split.
#pragma once

#include "split_kv/work.cuh"

namespace fmha::cuda::split_kv {

// Which channels a thread's outputs are, in an ordinary fragment.
struct InPairs {
  static FMHA_DEVICE int first() { return first_column(); }
  static FMHA_DEVICE constexpr int column(int i) { return column_of(i); }
};

// Stores one of the thread's rows, times a factor. `to` and `channels` count from its first.
template <class Channels, class T, int N>
FMHA_DEVICE void store_row(const float (&out)[N], int half, float factor, T* to, int channels) {
#pragma unroll
  for (int i = 2 * half; i < N; i += 4) {
    if (Channels::column(i) >= channels) continue;
    const float low = out[i] * factor, high = out[i + 1] * factor;
    if constexpr (sizeof(T) == 2) {
      *reinterpret_cast<uint32_t*>(to + Channels::column(i)) = pack_means<T>(low, high);
    } else if constexpr (sizeof(T) == 4) {
      *reinterpret_cast<float2*>(to + Channels::column(i)) = {low, high};
    }
  }
}

// Stores 16 rows from `tile_row` on, and 2 N channels from `first_channel` on. T is the output's
// type, or void if that may be any.
template <class T, class Channels, int N>
FMHA_DEVICE void store_rows(const Params& params, const Work& work, int tile_row, int first_channel,
                            const float (&out)[N], const PartialSoftmax<float> (&softmax)[2]) {
  const Problem& p = params.problem;
  const Partition& partition = params.partition;
  const int channels = p.out.shape[3], channel = first_channel + Channels::first();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int r = tile_row + first_row() + 8 * half;
    if (r >= work.rows) continue;
    if (work.is_split() && !partition.joins_in_cluster) {
      const int64_t index = work.partial_index(partition, r);
      if (channel == 0) static_cast<PartialSoftmax<float>*>(partition.partial_softmax)[index] = softmax[half];
      float* to = static_cast<float*>(partition.partial_out) + index * channels + channel;
      store_row<Channels>(out, half, 1, to, channels - channel);
      continue;
    }
    const Row row = work.row(partition, r);
    const RowTotal<float> total = work.close<Fast>(p, row, softmax[half]);
    if (channel == 0) store_lse(p, work.row_offset(p.lse, row), total.lse);
    with_known_type<T>(p.out.dtype, [&]<class Out>(Out) {
      Out* to = static_cast<Out*>(p.out.data) + work.row_offset(p.out, row) + channel;
      store_row<Channels>(out, half, total.factor, to, channels - channel);
    });
  }
}

}  // namespace fmha::cuda::split_kv
