// out = a b on persistent blocks: one warp copies, and two warpgroups multiply 64 rows each.
#pragma once

#include "device/chains.cuh"
#include "device/overlap.cuh"
#include "sm90/matmul/params.hpp"
#include "sm90/shared/products.cuh"
#include "split_depth/store.cuh"

namespace fmha::cuda::sm90::matmul {

template <class T, int kColumns, int kSlots>
class Kernel {
  static constexpr int kGroups = 2, kRows = kGroups * kGroupRows, kDepth = 64, kStaged = 2;
  static constexpr int kSquareBytes = 64 * kPanelRowBytes;
  // Tiles go down this many rows of them before moving right, so that a wave's inputs fit L2.
  static constexpr int kBandRows = 2048;

  struct Shared {
    struct {
      uint8_t a[kGroups][kSquareBytes], b[kColumns / 64][kSquareBytes];
    } slots[kSlots];
    uint8_t staging[4 * kGroups][kStaged * kStagedPanelBytes];
    Ring<kSlots> ring;
  };

 public:
  static constexpr int kSharedBytes = sizeof(Shared);

  static FMHA_DEVICE void run(const Params& p) {
    extern __shared__ __align__(1024) uint8_t memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    if (threadIdx.x == 0) shared.ring.init(4 * kGroups * p.cluster);
    sync_cluster();
    await_previous_kernel();
    admit_next_kernel();
    const int warp = uniform(threadIdx.x / 32);
    if (warp < 4) {
      shrink_registers<40>();
      if (warp == 0 && elect()) load(p, shared);
    } else {
      grow_registers<232>();
      multiply(p, shared, warp - 4);
    }
    // The other block may still arrive at this one's barriers.
    if (p.cluster > 1) sync_cluster();
  }

 private:
  // Calls body(row, column, split) for this block's tiles. A cluster's blocks share their columns.
  template <class Body>
  static FMHA_DEVICE void for_each_tile(const Params& p, Body body) {
    const uint32_t height = kRows * p.cluster, band = kBandRows / height;
    const uint32_t down = (p.rows + height - 1) / height,
                   across = (p.columns + kColumns - 1) / kColumns;
    for (uint32_t job = __clusterIdx().x; job < down * across * p.splits.count;
         job += __clusterGridDimInClusters().x) {
      const uint32_t split = p.splits.partials ? job / (down * across) : 0,
                     tile = job - split * down * across;
      const uint32_t top = tile / (band * across) * band, index = tile - top * across;
      const uint32_t tall = min(band, down - top);
      body((top + index % tall) * height + cluster_rank() * kRows, index / tall * kColumns, split);
    }
  }

  static FMHA_DEVICE int start_of(const Params& p, int split) {
    return min(split * int(p.splits.depth), p.depth);
  }

  // 64 rows of a, or columns of b, from `first` on.
  static FMHA_DEVICE void load_square(const Params& p, const RowMap& map, bool transposed,
                                      int first, int size, int depth, const void* to,
                                      Barrier& filled, int blocks) {
    const Rows rows =
        transposed ? Rows{0, 0, depth, p.depth - depth} : Rows{0, 0, first, size - first};
    load_panel(map, Coordinates(map, rows), transposed ? first : depth, shared_address(to), filled,
               blocks);
  }

  static FMHA_DEVICE void load(const Params& p, Shared& shared) {
    Cursor<kSlots> cursor;
    for_each_tile(p, [&](int row, int column, int split) {
      // Squares past the edges reach no result, and their zeros would cost as much as a copy.
      const int of_a = min(max((p.rows - row + 63) / 64, 0), kGroups);
      const int of_b = min((p.columns - column + 63) / 64, kColumns / 64);
      for (int depth = start_of(p, split); depth < start_of(p, split + 1); depth += kDepth) {
        const auto at = cursor.advance();
        auto& slot = shared.slots[at.slot];
        Barrier& filled = shared.ring.filled[at.slot];
        shared.ring.wait_until_free(at);
        filled.arrive_expecting((of_a + of_b) * kSquareBytes);
#pragma unroll 1
        for (int i = 0; i < of_a; ++i) {
          load_square(p, p.a, p.a_transposed, row + 64 * i, p.rows, depth, slot.a[i], filled, 1);
        }
#pragma unroll 1
        for (int i = cluster_rank(); i < of_b; i += p.cluster) {
          load_square(p, p.b, p.b_transposed, column + 64 * i, p.columns, depth, slot.b[i], filled,
                      p.cluster);
        }
      }
    });
  }

  template <Depth kInA, Depth kInB>
  static FMHA_DEVICE void accumulate(float (&sum)[kColumns / 2], int first, int last,
                                     const Params& p, Shared& shared, Cursor<kSlots>& cursor,
                                     int group) {
    Cursor<kSlots> previous;
#pragma unroll 1
    for (int depth = first; depth < last; depth += kDepth) {
      const auto at = cursor.advance();
      shared.ring.wait_until_filled(at);
      start_product<T, kDepth>(sum,
                               Operand<64, kInA>(shared_address(shared.slots[at.slot].a[group])),
                               Operand<64, kInB>(shared_address(shared.slots[at.slot].b)),
                               depth > first ? Sum::kAdd : Sum::kOverwrite);
      await_product<1>(sum);
      if (depth > first) shared.ring.release(previous, p.cluster);
      previous = at;
    }
    await_product<0>(sum);
    shared.ring.release(previous, p.cluster);
  }

  static FMHA_DEVICE void multiply(const Params& p, Shared& shared, int warp) {
    Cursor<kSlots> cursor;
    for_each_tile(p, [&](int row, int column, int split) {
      float sum[kColumns / 2];
      const int depth = start_of(p, split + 1) - start_of(p, split);
      sum_in_chains<T, kColumns / 2>(sum, depth, [&](int first, int last) {
        constexpr Depth kAlong = Depth::kAlongChannels, kDown = Depth::kDownRows;
        const int group = warp / 4;
        switch (2 * p.a_transposed + p.b_transposed) {
          case 0: return accumulate<kAlong, kAlong>(sum, first, last, p, shared, cursor, group);
          case 1: return accumulate<kAlong, kDown>(sum, first, last, p, shared, cursor, group);
          case 2: return accumulate<kDown, kAlong>(sum, first, last, p, shared, cursor, group);
          default: return accumulate<kDown, kDown>(sum, first, last, p, shared, cursor, group);
        }
      });
      row += warp * kWarpRows;
      if (p.splits.partials)
        return store_partial(sum, p.splits, split, row, column, p.rows, p.columns);
      store_rows<pack<T>, kStaged>(sum, p.out, Rows{0, 0, row, p.rows - row}, column,
                                   shared_address(shared.staging[warp]));
    });
    wait_for_stores();
  }
};

}  // namespace fmha::cuda::sm90::matmul
