// Joins the few splits of a short cache in shared memory, which saves a launch.
#pragma once

#include "split_kv/work.cuh"

namespace fmha::cuda::split_kv {

// What a block's threads hold of one split, each a part of a fragment.
template <int kThreads, int N>
struct SplitResult {
  float4 out[N / 4][kThreads];
  PartialSoftmax<float> softmax[2][kThreads];
};

// Every block of a split tile that has keys calls this. True in the one that then has the total.
template <int kThreads, int N>
FMHA_DEVICE bool join_cluster(const Partition& partition, const Work& work,
                              SplitResult<kThreads, N>& own, float (&out)[N],
                              PartialSoftmax<float> (&softmax)[2]) {
#if __CUDA_ARCH__ >= 900
  using Partial = PartialSoftmax<float>;
  const auto meet = [] { __cluster_barrier_arrive(), __cluster_barrier_wait(); };
#pragma unroll
  for (int i = 0; i < N; i += 4)
    own.out[i / 4][threadIdx.x] = {out[i], out[i + 1], out[i + 2], out[i + 3]};
  own.softmax[0][threadIdx.x] = softmax[0], own.softmax[1][threadIdx.x] = softmax[1];
  meet();

  if (work.split == 0) {
    const int splits = work.splits;
    // Splits past the last repeat it with no weight, so that no load waits behind a branch.
    const auto result_of = [&](int split) -> auto& {
      const int rank = partition.splits.value - 1 - min(split, splits - 1);
      return *static_cast<const SplitResult<kThreads, N>*>(__cluster_map_shared_rank(&own, rank));
    };
    float factors[kLargestCluster][2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      Partial parts[kLargestCluster];
      softmax[row] = Partial::empty();
#pragma unroll
      for (int split = 0; split < kLargestCluster; ++split) {
        parts[split] = result_of(split).softmax[row][threadIdx.x];
        if (split >= splits) parts[split] = Partial::empty();
        softmax[row].reference = fmaxf(softmax[row].reference, parts[split].reference);
      }
#pragma unroll
      for (int split = 0; split < kLargestCluster; ++split)
        factors[split][row] = softmax[row].add(parts[split]);
    }
    // Unrolled further, a wide head's loads would overfill the registers.
#pragma unroll 2
    for (int i = 0; i < N / 4; ++i) {
      float4 sum = {};
#pragma unroll
      for (int split = 0; split < kLargestCluster; ++split) {
        float4 x = {};
        if (split < splits) x = result_of(split).out[i][threadIdx.x];
        sum.x += factors[split][0] * x.x, sum.y += factors[split][0] * x.y;
        sum.z += factors[split][1] * x.z, sum.w += factors[split][1] * x.w;
      }
      own.out[i][threadIdx.x] = sum;
    }
#pragma unroll
    for (int i = 0; i < N; i += 4) {
      const float4 x = own.out[i / 4][threadIdx.x];
      out[i] = x.x, out[i + 1] = x.y, out[i + 2] = x.z, out[i + 3] = x.w;
    }
  }
  meet();  // A block's shared memory ends with it.
#endif
  return work.split == 0;
}

}  // namespace fmha::cuda::split_kv
