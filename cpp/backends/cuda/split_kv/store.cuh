// From a warp's accumulator to the output, or to the partial results of a split.
#pragma once

#include "device/stored.cuh"
#include "split_kv/work.cuh"

namespace fmha::cuda::split_kv {

// Which channels a thread's outputs are: as in a fragment,
struct InPairs {
  static constexpr int kRun = 2;
  static FMHA_DEVICE int first() { return first_column(); }
  static FMHA_DEVICE constexpr int column(int i) { return column_of(i); }
};

// or four neighbours out of each 16, so that a quad writes whole sectors of memory.
struct InFours {
  static constexpr int kRun = 4;
  static FMHA_DEVICE int first() { return 2 * first_column(); }
  static FMHA_DEVICE constexpr int column(int i) { return i / 8 * 16; }
};

// What `swap_into_fours` leaves.
struct InSwappedFours : InFours {
  static FMHA_DEVICE int first() { return lane() % 2 * 8 + lane() % 4 / 2 * 4; }
};

template <int N>
FMHA_DEVICE void swap_into_fours(float (&out)[N]) {
  const bool is_odd = lane() % 2;
#pragma unroll
  for (int i = 0; i < N; i += i % 4 == 3 ? 5 : 1) {
    const float given = __shfl_xor_sync(kAllLanes, is_odd ? out[i] : out[i + 4], 1);
    out[i] = is_odd ? given : out[i], out[i + 4] = is_odd ? out[i + 4] : given;
  }
}

// Stores one of the thread's rows, times a factor. `to` and `channels` count from its first.
template <class Channels, class T, int N>
FMHA_DEVICE void store_row(const float (&out)[N], int half, float factor, T* to, int channels) {
  constexpr int kPairs = Channels::kRun / 2;
  using Pair = std::conditional_t<sizeof(T) == 2, uint32_t, float2>;
#pragma unroll
  for (int i = 2 * half; i < N && sizeof(T) <= 4; i += 4 * kPairs) {
    if (Channels::column(i) >= channels) continue;
    Run<Pair, kPairs> run;
#pragma unroll
    for (int j = 0; j < kPairs; ++j) {
      const float low = out[i + 4 * j] * factor, high = out[i + 4 * j + 1] * factor;
      if constexpr (sizeof(T) == 2) {
        run.at[j] = pack_means<T>(low, high);
      } else {
        run.at[j] = {low, high};
      }
    }
    *reinterpret_cast<Run<Pair, kPairs>*>(to + Channels::column(i)) = run;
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
      if (channel == 0)
        static_cast<PartialSoftmax<float>*>(partition.partial_softmax)[index] = softmax[half];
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
