// A very wide head's channels are shared out among the blocks of a cluster, so each has a part of
// every q.k product. Each block adds up the parts of some of the products, and tells all the
// others. Parts and sums are sent, since reading another block's memory would be waited for.
#pragma once

#include "sm90/shared/barriers.cuh"

namespace fmha::cuda::sm90::float32 {

// For warps with N products a thread. A unit is four of those in each lane of one warp.
template <int kWarps, int N>
class Exchange {
  static constexpr int kWarpUnits = N / 4;

 public:
  using Unit = float4[32];
  // A block takes a whole number of units from each block. With seven it would need more room.
  using Parts = Unit[kWarps * kWarpUnits + 2];
  using Sums = Unit[kWarps][kWarpUnits];

  // Only the first `warps` have products. `sums` need not be free until every one has its parts.
  FMHA_DEVICE Exchange(Parts& parts, Sums& sums, int warps)
      : parts_(parts), sums_(sums), units_(warps * kWarpUnits) {}

  // Every warp of the cluster calls one of these two.
  FMHA_DEVICE void complete(float (&s)[N]) const {
    const int first = warp_ * kWarpUnits;
    int owner = first % blocks_, place = first - owner + cluster_rank();
#pragma unroll
    for (int i = 0; i < N; i += 4) {
      send({s[i], s[i + 1], s[i + 2], s[i + 3]}, owner, parts_[place]);
      if (++owner == blocks_) owner = 0, place += blocks_;
    }
    add_up();
    join_fragment(s, sums_[warp_], [](float, float sum) { return sum; });
  }

  FMHA_DEVICE void add_up() const {
    sync_cluster();
#pragma unroll 1
    for (int first = warp_ * blocks_; first + cluster_rank() < units_; first += kWarps * blocks_) {
      float4 sum = {};
#pragma unroll 4
      for (int rank = 0; rank < blocks_; ++rank) {
        const float4 part = parts_[first + rank][lane()];
        sum.x += part.x, sum.y += part.y, sum.z += part.z, sum.w += part.w;
      }
#pragma unroll 1
      for (int rank = 0; rank < blocks_; ++rank)
        send(sum, rank, (&sums_[0][0])[first + cluster_rank()]);
    }
    sync_cluster();
  }

 private:
  static FMHA_DEVICE void send(float4 x, int rank, Unit& unit) {
    asm volatile(
        "st.shared::cluster.v4.f32 [%0], {%1, %2, %3, %4};" ::"r"(address_in(rank, &unit[lane()])),
        "f"(x.x), "f"(x.y), "f"(x.z), "f"(x.w)
        : "memory");
  }

  Parts& parts_;
  Sums& sums_;
  const int units_, blocks_ = __clusterSizeInBlocks(), warp_ = uniform(threadIdx.x / 32);
};

}  // namespace fmha::cuda::sm90::float32
