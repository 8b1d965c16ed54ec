// A very wide head's channels are shared out among the blocks of a cluster, so each has a part of
// every q.k product. Each warp adds up the parts of its own rows, all in the same order.
#pragma once

#include "sm90/shared/barriers.cuh"

namespace fmha::cuda::sm90::float32 {

// Every thread of the cluster calls `open`, then `complete` or `stand_by` for each tile of keys,
// and then `close`.
struct Exchange {
  static FMHA_DEVICE void open() { __cluster_barrier_arrive(); }

  // `outbox` is the warp's own, at the same place in every block.
  template <int N>
  static FMHA_DEVICE void complete(float (&s)[N], float4 (&outbox)[N / 4][32]) {
    take_turn([&] { write_fragment(s, outbox); },
              [&] {
#pragma unroll
                for (float& x : s) x = 0;
#pragma unroll 1
                for (int rank = 0; rank < int(__clusterSizeInBlocks()); ++rank) {
                  join_fragment(
                      s,
                      *static_cast<float4(*)[N / 4][32]>(__cluster_map_shared_rank(&outbox, rank)),
                      [](float a, float b) { return a + b; });
                }
              });
  }

  // For a warp without rows.
  static FMHA_DEVICE void stand_by() {
    take_turn([] {}, [] {});
  }

  // A block's shared memory ends with it.
  static FMHA_DEVICE void close() { __cluster_barrier_wait(); }

 private:
  template <class Write, class Read>
  static FMHA_DEVICE void take_turn(Write write, Read read) {
    __cluster_barrier_wait();  // the last tile's parts have been read
    write();
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
    read();
    __cluster_barrier_arrive();
  }
};

}  // namespace fmha::cuda::sm90::float32
