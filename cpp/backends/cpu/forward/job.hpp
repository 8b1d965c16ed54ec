// What the forward pass's launch and its routines share.
#pragma once

#include "shared/task.hpp"

namespace fmha::cpu {

constexpr int kMaxDecodeRows = 16;
constexpr int kMaxDecodeHeads = 16;
constexpr int64_t kRowsPerJoin = 8;

struct ForwardJob : AttentionJob {
  bool fetches_ahead, has_matrix_unit;
  int decode_rows;       // a KV head with no more rows than this takes the decode path
  int panel_rows;        // rows that skip keys together, on the tiled path
  int decode_heads = 1;  // KV heads in a decode task
};

struct ForwardTask : Task {
  char* partial = nullptr;  // where unfinished rows go when the keys are split among tasks
  // A decode task may take the same rows of several KV heads, whose keys lie side by side.
  int kv_heads = 1;
  int64_t partial_pitch = 0;  // from one of those heads to the next
};

// An unfinished row is its maximum, its sum and its accumulator, from these byte offsets.
constexpr int kPartialValuesOffset = 64;
FMHA_INLINE int64_t partial_row_bytes(const fmha_attention& a) {
  return kPartialValuesOffset + round_up(a.v.shape[3] * element_size(sum_dtype(a.v.dtype)), 64);
}

struct ForwardPath {
  size_t (*workspace_bytes)(const ForwardJob&);
  // `next` is the task that the same worker takes next, if that is known.
  void (*run)(const ForwardJob&, const ForwardTask&, const ForwardTask* next, char* workspace);
};

struct ForwardRoutines {
  ForwardPath tiled, decode;
  int decode_rows, panel_rows, lanes, key_step;
  bool has_matrix_unit;
  // Finishes the task's rows from `splits` runs of unfinished ones.
  void (*join_splits)(const ForwardJob&, const ForwardTask&, int64_t splits);
  SummariseBand* summarise_band;
};

}  // namespace fmha::cpu
