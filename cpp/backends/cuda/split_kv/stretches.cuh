// Takes a block through its keys. With a chart they come in stretches, between the hidden tiles.
#pragma once

#include "device/chains.cuh"
#include "sparse/shown.cuh"
#include "split_kv/work.cuh"

namespace fmha::cuda::split_kv {

// A stretch is a run of whole tiles, with the broken ones on either side. It stays within a chain.
FMHA_DEVICE void find_stretch(const Params& params, int chain_keys, Work& work) {
  const sparse::Chart& chart = params.partition.chart;
  const int size = chart.tile_keys, done = work.resumes_at - work.share.begin;
  const int left = min(work.share.end - work.resumes_at, chain_keys - done % chain_keys) / size;
  const int first = work.line.find(chart, work.resumes_at / size).tile, limit = first + left;
  const int whole = work.line.end_of_run(chart, first, limit, true);
  const int broken = work.line.end_of_run(chart, whole, limit, false);
  const int end = work.line.end_of_run(chart, broken, limit, true);

  work.resumes_at += (end - first) * size;
  work.keys = {max(first * size, work.reach.begin), min(end * size, work.reach.end)};
  work.seen_by_all.end = min(work.end_seen_by_all, work.keys.end);
  work.whole = {whole * size, broken < end ? broken * size : INT32_MAX};
}

// The whole block calls this, before it loads any key.
template <int kChainKeys>
FMHA_DEVICE void begin_stretches(const Params& params, Work& work) {
  if (threadIdx.x / 32 == 1) sparse::prefetch_patches(params.partition.chart, work.line.place());
  if (threadIdx.x == 0 && work.share.count()) find_stretch(params, kChainKeys, work);
  __syncthreads();
}

// Calls `attend(keys)` on each stretch of one chain of the block's share. `restart()` follows each
// change of `work.keys`.
template <int kChainKeys, bool kSparse, class Attend, class Restart>
FMHA_DEVICE void for_stretches(const Params& params, Work& work, Keys chain, Attend attend,
                               Restart restart) {
#pragma unroll 1
  for (bool goes_on = true; goes_on;) {
    attend(kSparse ? work.keys : chain);
    if (!kSparse || work.resumes_at == work.share.end) break;
    goes_on = work.resumes_at < chain.end;
    __syncthreads();
    if (threadIdx.x == 0) find_stretch(params, kChainKeys, work);
    __syncthreads();
    restart();
  }
}

// What some rows of the block's tile are shown of `count` keys, where those are broken.
template <int N, class Columns>
FMHA_DEVICE void find_shown(uint32_t (&shown)[N], const Params& params, const Work& work,
                            const int (&tile_rows)[N], Columns columns, int count) {
  const auto& [p, partition] = params;
  const sparse::Bounds* bounds = partition.chart.bounds_at(p, work.line.place());
  sparse::Rows<N>(p, bounds, tile_rows).find_shown(shown, p, bounds, tile_rows, columns);
  int heads[N], rows[N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const Row row = work.row(partition, tile_rows[i]);
    heads[i] = row.head, rows[i] = row.index;
  }
  const int end = min(columns.first + count, work.keys.end);
  sparse::hide_blocks(shown, p, work.sequence, heads, rows, columns, end);
}

}  // namespace fmha::cuda::split_kv
