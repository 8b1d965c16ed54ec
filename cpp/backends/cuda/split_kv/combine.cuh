// Combines the splits of each row, in a fixed order so that the bits repeat.
#pragma once

#include "split_kv/work.cuh"

namespace fmha::cuda::split_kv {

// A warp's part in combining a row. The row has a team of warps, which share out its splits.
struct CombineTask {
  bool is_wanted;
  int first, splits;  // among the partial results
  uint32_t team;
  uint32_t slice;  // of kCombineChannels channels
};

template <class Precision>
class Combine {
  using Real = typename Precision::Real;
  using Partial = PartialSoftmax<Real>;
  static constexpr int kOwn = kCombineChannels / 32;

  struct Total {
    Partial softmax = Partial::empty();
    Real out[kOwn] = {};
  };

  // Adds kCount parts, all loaded before the first is needed. `load` leaves absent ones empty.
  template <int kCount, class Load>
  static FMHA_DEVICE Total add_up(Load load, Total total = {}) {
    Total parts[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) load(i, parts[i]);
    Real top = -kInfinity;
#pragma unroll
    for (const Total& part : parts) top = fmax(top, part.softmax.reference);
    const Real correction = total.softmax.raise(top);
#pragma unroll
    for (Real& x : total.out) x *= correction;
#pragma unroll
    for (const Total& part : parts) {
      const Real factor = total.softmax.add(part.softmax);
#pragma unroll
      for (int c = 0; c < kOwn; ++c) total.out[c] += factor * part.out[c];
    }
    return total;
  }

  // The row's splits `first`, `first + team` and so on, from this channel on.
  static FMHA_DEVICE Total gather(const Params& params, const CombineTask& task, int first,
                                  int channel) {
    const Partition& partition = params.partition;
    const int channels = params.problem.out.shape[3];
    const auto* softmaxes = static_cast<const Partial*>(partition.partial_softmax) + task.first;
    const auto* outs =
        static_cast<const Real*>(partition.partial_out) + int64_t{task.first} * channels + channel;
    Total total;
    for (; first < task.splits; first += task.team * kCombineBatch) {
      total = add_up<kCombineBatch>(
          [&](int i, Total& part) {
            const int split = first + i * task.team;
            if (split >= task.splits) return;
            part.softmax = softmaxes[split];
#pragma unroll
            for (int c = 0; c < kOwn; ++c) {
              if (channel + 32 * c < channels) part.out[c] = outs[split * channels + 32 * c];
            }
          },
          total);
    }
    return total;
  }

 public:
  static constexpr int kSharedBytes = 0;

  // The whole block calls this.
  static FMHA_DEVICE void finish_row(const Params& params, const Work& work, Row row,
                                     const CombineTask& task) {
    const Problem& p = params.problem;
    __shared__ Partial warp_softmax[kCombineWarps];
    __shared__ Real warp_out[kCombineWarps][kOwn][32];
    const int warp = threadIdx.x / 32, member = warp & task.team - 1;
    const int channel = task.slice * kCombineChannels + lane();

    Total total;
    if (task.is_wanted) total = gather(params, task, member, channel);
    if (lane() == 0) warp_softmax[warp] = total.softmax;
#pragma unroll
    for (int c = 0; c < kOwn; ++c) warp_out[warp][c][lane()] = total.out[c];
    __syncthreads();
    if (!task.is_wanted || member > 0) return;

    total = add_up<kCombineWarps>([&](int i, Total& part) {
      if (i >= task.team) return;
      part.softmax = warp_softmax[warp + i];
#pragma unroll
      for (int c = 0; c < kOwn; ++c) part.out[c] = warp_out[warp + i][c][lane()];
    });
    const RowTotal<Real> closed = work.close<Precision>(p, row, total.softmax);
    if (channel == 0) store_lse(p, work.row_offset(p.lse, row), closed.lse);
    with_float_type(p.out.dtype, [&]<class T>(T) {
      T* to = static_cast<T*>(p.out.data) + work.row_offset(p.out, row);
#pragma unroll
      for (int c = 0; c < kOwn; ++c) {
        if (channel + 32 * c < p.out.shape[3]) {
          to[(channel + 32 * c) * p.out.stride[3]] = narrow_mean<T>(total.out[c] * closed.factor);
        }
      }
    });
  }

  // The block's index is (tile, some of its rows, slice).
  static FMHA_DEVICE void run(const Params& params) {
    const Partition& partition = params.partition;
    // The splits' kernel has begun, so the lengths are final even if its results are not.
    const uint32_t tiles = partition.tiles_per_stream, team = partition.combine_team;
    const Work work = locate(params, blockIdx.x / tiles, blockIdx.x % tiles, 0);
    const int r = (blockIdx.y * (blockDim.x / 32) + threadIdx.x / 32) / team;
    const Row row = work.row(partition, r);
    const CombineTask task{
        .is_wanted = r < work.rows,
        .first = int(work.partial_index(partition, r)),
        .splits = partition.has_every_split ? int(partition.splits.value) : work.splits,
        .team = team,
        .slice = blockIdx.z};
    await_previous_kernel();
    admit_next_kernel();
    if (task.splits > 1) finish_row(params, work, row, task);
  }
};

}  // namespace fmha::cuda::split_kv
