// What the backward pass's launch and its routines share.
#pragma once

#include "shared/task.hpp"

namespace fmha::cpu {

// The rows whose terms of dk and dv are summed apart, before they join the rest.
constexpr int kBandRows = 128;

struct BackwardJob : AttentionJob {
  const fmha_attention_backward& b;
  int64_t own_keys = 0;  // how many keys' sums a worker's own workspace holds
};

// The running sums of dq for a task's rows, or of dk and dv for its keys.
struct Sums {
  char* shared = nullptr;  // with other tasks; null if this one opens and closes them
  bool opens = true;       // it starts them from zero
  bool closes = true;      // it writes the result
};

// A rectangle of one KV head's scores, cut at bands of rows and blocks of keys. The bits do not
// depend on the cuts, since a row always takes its blocks from the last to the first, and a key its
// bands from the first to the last.
struct BackwardTask {
  Sequence sequence;
  int64_t kv_head, first_row, end_row;
  KeyRange keys;
  Sums of_rows = {}, of_keys = {};
};

// A box of dbias, in its own indices. It has all the heads of one KV head, or the only one.
struct BiasTask {
  int64_t sequence, kv_head, first_position, positions;
  KeyRange keys;
};

struct SumBytes {
  int64_t of_row, of_key;
};

template <class Work>
struct BackwardPath {
  size_t (*workspace_bytes)(const BackwardJob&);
  // `next` is the task that the same worker takes next, if that is known.
  void (*run)(const BackwardJob&, const Work&, const Work* next, char* workspace);
};

struct BackwardRoutines {
  BackwardPath<BackwardTask> inputs;  // dq, dk and dv
  BackwardPath<BiasTask> bias;
  void (*differentiate_sink)(const BackwardJob&, int64_t head);
  SumBytes (*sum_bytes)(const BackwardJob&);
  SummariseBand* summarise_band;
};

}  // namespace fmha::cpu
