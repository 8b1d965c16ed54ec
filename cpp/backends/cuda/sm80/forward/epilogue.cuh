// Joins what the warps of a decode block have found for their own keys.
#pragma once

#include "split_kv/cluster.cuh"
#include "split_kv/store.cuh"

namespace fmha::cuda::sm80::forward {

using split_kv::Params;
using split_kv::Row;
using split_kv::Work;
using Partial = PartialSoftmax<float>;

// What kWarps warps hold that took the same 16 rows and different keys.
template <int kWarps, int N>
struct WarpResults {
  float2 out[kWarps][N / 2][32];
  Partial softmax[kWarps][2][8];
};

// Joins them through shared memory that is no longer in use. Warp w holds part w % kParts of the
// channels, and stores a share of that.
template <class T, class Channels, int kParts, int kWarps, int N>
FMHA_DEVICE void join_and_store(const Params& params, const Work& work,
                                WarpResults<kWarps, N>& results, const float (&out)[N],
                                const Partial (&softmax)[2]) {
  constexpr int kJoined = kWarps / kParts, kShare = N / kJoined;
  const int warp = threadIdx.x / 32, part = warp % kParts, share = warp / kParts;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (8 * half >= work.rows) break;
#pragma unroll
    for (int i = 2 * half; i < N; i += 4) results.out[warp][i / 2][lane()] = {out[i], out[i + 1]};
    if (first_column() == 0) results.softmax[warp][half][first_row()] = softmax[half];
  }
  __syncthreads();

  Partial total[2] = {Partial::empty(), Partial::empty()};
  float joined[kShare] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (8 * half >= work.rows) break;
    Partial parts[kJoined];
#pragma unroll
    for (int w = 0; w < kJoined; ++w) {
      parts[w] = results.softmax[w * kParts + part][half][first_row()];
      total[half].reference = fmaxf(total[half].reference, parts[w].reference);
    }
#pragma unroll
    for (int w = 0; w < kJoined; ++w) {
      const float factor = total[half].add(parts[w]);
#pragma unroll
      for (int i = 2 * half; i < kShare; i += 4) {
        const float2 pair = results.out[w * kParts + part][(share * kShare + i) / 2][lane()];
        joined[i] += factor * pair.x;
        joined[i + 1] += factor * pair.y;
      }
    }
  }
  if (params.partition.joins_in_cluster && work.is_split()) {
    using Result = split_kv::SplitResult<32 * kWarps, kShare>;
    static_assert(sizeof(Result) <= sizeof results);
    __syncthreads();
    if (!join_cluster(params.partition, work, reinterpret_cast<Result&>(results), joined, total))
      return;
  }
  split_kv::store_rows<T, Channels>(params, work, 0, 2 * (part * N + share * kShare), joined,
                                    total);
}

}  // namespace fmha::cuda::sm80::forward
