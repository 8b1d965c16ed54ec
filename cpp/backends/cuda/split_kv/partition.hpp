// How the sm80, float32 and general attention kernels divide a problem among blocks.
//
// The query heads that share a KV head are interleaved into one run of rows, so a tile reads its
// keys once for all of them. A block takes one tile of rows and one split of that tile's keys.
#pragma once

#include "device/divisor.hpp"
#include "device/problem.hpp"
#include "schedule/queue.hpp"
#include "sparse/chart.hpp"

namespace fmha::cuda::split_kv {

struct Partition {
  int32_t tile_rows, tile_keys;
  // A stream is a run of rows: one group of one sequence, or of all of them if `concatenated`.
  int32_t streams, tiles_per_stream;
  int32_t concatenated;
  int32_t reads_lengths;  // from global memory, to find a block's work
  // If not, a next kernel that started early could crowd its blocks onto a few multiprocessors.
  int32_t fills_card;
  int32_t keys_to_prefetch;  // by each block, while the previous kernel ends
  int32_t least_keys_per_split;
  int32_t trims_keys;      // see trim.cuh
  int32_t padding_blocks;  // the first blocks of the grid, which only clear padding rows
  // A tile's splits are one cluster, last split first, and join without a second launch.
  int32_t joins_in_cluster;
  int32_t blocks_per_job;  // which are a cluster, and share out the channels
  Divisor splits;          // at most; a tile with few keys uses fewer
  // A section is the streams that run together, because their keys fit in the L2 cache.
  Divisor section_streams, last_section_streams, section_blocks;
  // A group is the heads that are interleaved: all that share a KV head or, with dropout, one.
  Divisor group, groups, groups_per_kv_head;

  // What the splits leave to be combined, by [tile, row, split].
  int32_t partial_rows;
  int32_t has_every_split;  // even those without keys
  int32_t combine_team;     // warps that combine one row
  void* partial_softmax;
  void* partial_out;

  // In place of streams, sections and splits, if the GPU has made a schedule.
  schedule::Queue queue;
  int32_t runs_beside_previous;  // which takes the other queue

  sparse::Chart chart;
};

// The parameter of each of these kernels.
struct Params {
  Problem problem;
  Partition partition;
};

constexpr int kLargestCluster = 8;
constexpr int kCombineWarps = 8;       // in a block that combines splits, at most
constexpr int kCombineChannels = 128;  // that a block takes
constexpr int kCombineBatch = 4;       // splits whose loads a warp has in flight together

// The warps that share out a row's splits.
FMHA_INLINE int combine_team(int splits) {
  int team = 1;
  while (team < kCombineWarps && team * kCombineBatch < splits) team *= 2;
  return team;
}

FMHA_INLINE int combine_slices(const fmha_attention& a) {
  return ceil_div(a.out.shape[3], kCombineChannels);
}

}  // namespace fmha::cuda::split_kv
