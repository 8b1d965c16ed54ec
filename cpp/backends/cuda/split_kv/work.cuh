// Which rows and keys of a partition fall to this block.
#pragma once

#include "device/alibi.cuh"
#include "device/dropout.cuh"
#include "device/masking.cuh"
#include "device/overlap.cuh"
#include "device/padding.cuh"
#include "device/row_total.cuh"
#include "device/search.cuh"
#include "sparse/chart.cuh"
#include "split_kv/partition.hpp"

namespace fmha::cuda::split_kv {

struct Row {
  int head, index;
};

// Which of a key's two rows: that in k, or that in v.
enum Side { kKeySide, kValueSide };

FMHA_DEVICE const fmha_tensor& tensor_of(const Problem& p, Side side) {
  return side == kValueSide ? p.v : p.k;
}

FMHA_DEVICE const fmha_tensor& scales_of(const Problem& p, Side side) {
  return side == kValueSide ? p.v_scale : p.k_scale;
}

// Where a key lies, counted from its head's origin.
struct KeyPlace {
  int page, row;

  FMHA_DEVICE int64_t offset_in(const fmha_tensor& t) const { return offset_of(t, page, 0, row); }
};

struct Work {
  int tile, sequence, group;
  Span q;
  const void* origins[2];  // of this head on each Side: at key 0, or in page 0 of a pool
  int kv_batch, kv_head, kv_start;
  int diagonal, kv_len;
  int first_index, first_member;  // the first row's place in its sequence and in its group of heads
  int rows;                       // 0 if there is nothing to do
  int split, splits;
  int first_partial;  // under a schedule
  Keys keys, seen_by_all;
  bool is_masked;  // a dense mask may hide some of them
  Keys shown;      // trim.cuh's findings so far
  uint32_t shown_count;
  // With a chart, the share counts the keys of shown tiles only, and
  // `keys` is one stretch of those at a time.
  Keys share;
  sparse::LineReader line;
  Keys whole;      // of the stretch
  int resumes_at;  // in the share
  Keys reach;      // of the rows' windows
  int end_seen_by_all;

  FMHA_DEVICE bool is_broken(int key, int count) const {
    return key < whole.begin || key + count > whole.end;
  }

  // For a copy.
  FMHA_DEVICE void follow_stretch(const Work& original) {
    keys = original.keys, seen_by_all = original.seen_by_all, whole = original.whole;
  }

  FMHA_DEVICE bool is_split() const { return splits > 1; }

  // Rows past the last repeat it, so that they are safe to read.
  FMHA_DEVICE Row row(const Partition& partition, int r) const {
    const int member = first_member + min(r, rows - 1);
    const int step = partition.group.quotient(member);
    return {(group - step) * int(partition.group.value) + member, first_index + step};
  }

  FMHA_DEVICE RowPosition position(Row row) const { return {row.index + diagonal, kv_len}; }

  FMHA_DEVICE int64_t row_offset(const fmha_tensor& t, Row row) const {
    return offset_of(t, q.batch, row.head, q.start + row.index);
  }

  FMHA_DEVICE KeyPlace place_of(const Problem& p, int key) const {
    if (!present(p.page_table)) return {0, key};
    return {int(page_of(p, sequence, p.page_size.quotient(key))), int(p.page_size.remainder(key))};
  }

  FMHA_DEVICE const float* scale_of(const Problem& p, Side side, KeyPlace place) const {
    const fmha_tensor& t = scales_of(p, side);
    return static_cast<const float*>(t.data) +
           offset_of(t, kv_batch + place.page, kv_head, kv_start + place.row);
  }

  template <class Precision, class Real>
  FMHA_DEVICE RowTotal<Real> close(const Problem& p, Row row, PartialSoftmax<Real> keys) const {
    using Closer = RowCloser<Precision>;
    const Real boost = dropout_scale<Real>(p) * p.value_scale_f32;
    if (!Closer::is_needed(p)) return {.factor = boost * Closer::plain_factor(keys.sum)};
    const Closer closer(p, row.head, slope_of<typename Precision::Wide>(p, sequence, row.head));
    const RowTotal<Real> total = closer.total(keys, position(row).distance_to_keys());
    return {boost * total.factor, total.lse};
  }

  FMHA_DEVICE int64_t partial_index(const Partition& partition, int r) const {
    if (!partition.queue.slots) {
      return (tile * partition.partial_rows + r) * partition.splits.value + split;
    }
    const auto [head, index] = row(partition, r);
    return first_partial + (head * int(q.length) + index) * splits + split;
  }
};

// In a concatenated stream. One spare tile for each sequence lets each begin a tile of its own.
FMHA_DEVICE int first_tile_of(const Params& params, int sequence) {
  const Problem& p = params.problem;
  const int start = clamp_to(load_index(p.seqstart_q, sequence), 0, p.q.shape[2]);
  return (start * params.partition.group.value >> (__ffs(params.partition.tile_rows) - 1)) +
         sequence;
}

// Fills in all that follows from the work's sequence and group, and returns its tile's keys. One
// thread runs this while the card's memory stands idle, so it keeps to 32 bits where it can.
FMHA_DEVICE Keys describe_tile(const Params& params, int tile, Work& work) {
  const auto& [p, partition] = params;
  work.q = query_span(p, work.sequence);
  const Span k = key_span(p, work.sequence);
  const int q_len = work.q.length, kv_len = k.length;

  work.kv_batch = present(p.page_table) ? 0 : k.batch;
  work.kv_head = partition.groups_per_kv_head.quotient(work.group);
  work.kv_start = k.start;
#pragma unroll
  for (const Side side : {kKeySide, kValueSide}) {
    const fmha_tensor& t = tensor_of(p, side);
    work.origins[side] = static_cast<const char*>(t.data) +
                         offset_of(t, work.kv_batch, work.kv_head, k.start) * p.kv_element_bytes;
  }

  const int all_rows = q_len * partition.group.value;
  const int first_row =
      tile < 0 ? all_rows : min(int64_t{tile} * partition.tile_rows, int64_t{all_rows});
  work.rows = min(all_rows - first_row, partition.tile_rows);
  work.first_index = partition.group.quotient(first_row);
  work.first_member = partition.group.remainder(first_row);
  work.kv_len = kv_len;
  work.is_masked = p.has_dense_mask;
  work.shown = {INT32_MAX, 0};
  work.shown_count = 0;
  work.diagonal = diagonal_of(p, work.sequence, q_len, kv_len);
  const int first = work.first_index + work.diagonal;
  const int last = partition.group.quotient(max(first_row + work.rows - 1, 0)) + work.diagonal;
  work.seen_by_all = keys_seen_by_all(p, first, last, kv_len);
  return keys_seen_by_any(p, first, last, kv_len);
}

// The keys that a tile's splits share out: `reach`, or what its line shows of that.
FMHA_DEVICE Keys keys_to_share(const Params& params, int tile, Keys reach, Work& work) {
  const sparse::Chart& chart = params.partition.chart;
  if (!chart.lines || work.rows == 0) return reach;
  const int line = chart.first_line(work.sequence, work.q.start) + tile;
  work.line = {chart, chart.place(work.group, line), work.sequence};
  work.reach = reach;
  work.end_seen_by_all = work.seen_by_all.end;
  return {0, work.line.shown() * chart.tile_keys};
}

// Gives each split at least `share` of the keys, until they run out. Returns how many.
FMHA_DEVICE int take_split(const Partition& partition, Keys keys, int share, Work& work) {
  const int each = (share + partition.tile_keys - 1) & -partition.tile_keys;
  const int skipped = min(work.split * each, keys.count());
  work.keys.begin = keys.begin + skipped;
  work.keys.end = work.keys.begin + min(keys.count() - skipped, each);
  work.seen_by_all.end = min(work.seen_by_all.end, work.keys.end);
  work.share = work.keys;
  work.resumes_at = work.keys.begin;
  return each;
}

// The lengths are known only on the GPU, so this is where a tile's keys are shared out.
FMHA_DEVICE Work locate(const Params& params, int stream, int tile, int split) {
  const auto& [p, partition] = params;
  Work work;
  work.tile = stream * partition.tiles_per_stream + tile;
  work.split = split;
  work.sequence = partition.groups.quotient(stream);
  work.group = partition.groups.remainder(stream);
  if (partition.concatenated) {
    work.sequence =
        last_starting_by(tile, p.sequences, [&](int i) { return first_tile_of(params, i); });
    tile -= first_tile_of(params, work.sequence);
  }
  const Keys keys = keys_to_share(params, tile, describe_tile(params, tile, work), work);
  const int even = partition.splits.quotient(keys.count() + partition.splits.value - 1);
  const int each = take_split(partition, keys, max(even, partition.least_keys_per_split), work);
  work.splits = keys.count() > each ? uint32_t(keys.count() - 1) / each + 1 : 1;
  if (split >= work.splits) work.rows = 0;
  return work;
}

// Long work comes first in a section: the last tiles, which have the most keys under a causal
// mask, and the last splits, which only long sequences have.
FMHA_DEVICE Work locate_block(const Params& params, int block) {
  const Partition& partition = params.partition;
  const int first_stream =
      partition.section_blocks.quotient(block) * partition.section_streams.value;
  const bool is_full = partition.streams - first_stream >= partition.section_streams.value;
  const Divisor width = is_full ? partition.section_streams : partition.last_section_streams;
  const int within = partition.section_blocks.remainder(block);
  const int step = partition.tiles_per_stream * partition.splits.value - 1 - width.quotient(within);
  return locate(params, first_stream + width.remainder(within), partition.splits.quotient(step),
                partition.splits.remainder(step));
}

// The whole block calls this first. False if it has no more to do. `while_waiting` is called if
// the block knows its work before the previous kernel has ended, and must not read global memory.
// So many `sharers` in a row get the same work.
template <class Idle>
FMHA_DEVICE bool claim_work(const Params& params, Work& shared_work, Idle while_waiting,
                            int sharers = 1) {
  const auto& [p, partition] = params;
  const int block = int(blockIdx.x) - partition.padding_blocks, warps = blockDim.x / 32;
  if (partition.reads_lengths) await_previous_kernel();
  if (block >= 0) {
    if (threadIdx.x == 0) shared_work = locate_block(params, block / sharers);
    __syncthreads();
    if (!partition.reads_lengths && shared_work.rows > 0) while_waiting();
  }
  await_previous_kernel();
  if (partition.splits.value > 1) admit_next_kernel();
  if (block >= 0) return shared_work.rows > 0;
  clear_padding(p, blockIdx.x * warps + threadIdx.x / 32, partition.padding_blocks * warps);
  return false;
}

}  // namespace fmha::cuda::split_kv
