// An attention problem as its kernels see it, and the pieces into which it is cut.
#pragma once

#include "fmha/dropout.hpp"
#include "fmha/lengths.hpp"
#include "fmha/plugin.h"
#include "shared/summary.hpp"
#include "shared/tile.hpp"

namespace fmha::cpu {

constexpr int kMaxBlockKeys = 256;

struct AttentionJob {
  const fmha_attention& a;
  fmha_call* call;
  Tile tile;
  Dropout dropout;
  bool is_batch_invariant;
  int64_t group = a.k.shape[1] ? a.q.shape[1] / a.k.shape[1] : 0;  // query heads per KV head
  Summary mask_summary = {}, bias_summary = {};
};

FMHA_INLINE AttentionJob attention_job(const fmha_problem& problem, fmha_call* call, Tile tile) {
  return {problem.attention, call, tile, dropout_of(problem),
          bool(problem.features & FMHA_BATCH_INVARIANT)};
}

struct Sequence {
  int64_t index;
  Span q, k;
  int64_t diagonal;
};

// Another thread may change the index arrays, so a launch asks once for each sequence.
FMHA_INLINE Sequence sequence_at(const fmha_attention& a, int64_t index) {
  const Span q = query_span(a, index), k = key_span(a, index);
  return {index, q, k, diagonal_of(a, index, q.length, k.length)};
}

// Whether the sequences differ only in where they lie.
FMHA_INLINE bool sequences_are_alike(const fmha_attention& a) {
  return !present(a.seqstart_q) && !present(a.q_eff_lens) && !present(a.kv_eff_lens) &&
         !present(a.q_offset);
}

// The most calls that for_each_slot makes.
FMHA_INLINE int64_t most_slots(const fmha_attention& a) {
  return sequences_are_alike(a) ? 1 : a.sequences + 2;
}

// Calls action(sequence, repeats) for runs of sequences of one shape, which cover q and k. Packed
// tokens before the first sequence and after the last are slots of pure padding.
template <class Action>
void for_each_slot(const fmha_attention& a, Action action) {
  if (sequences_are_alike(a)) return action(sequence_at(a, 0), a.sequences);
  Sequence before{0, {0, 0, 0, a.q.shape[2]}, {0, 0, 0, a.k.shape[2]}, 0}, after{};
  for (int64_t index = 0; index < a.sequences; ++index) {
    const Sequence sequence = sequence_at(a, index);
    if (index == 0) before.q.slot = sequence.q.start, before.k.slot = sequence.k.start;
    const int64_t q_end = sequence.q.start + sequence.q.slot;
    const int64_t k_end = sequence.k.start + sequence.k.slot;
    after = {0, {0, q_end, 0, a.q.shape[2] - q_end}, {0, k_end, 0, a.k.shape[2] - k_end}, 0};
    action(sequence, 1);
  }
  if (!present(a.seqstart_q)) return;
  action(before, 1);
  action(after, 1);
}

// The sequence so many places on in such a run.
FMHA_INLINE Sequence repeat_of(Sequence sequence, int64_t repeat) {
  sequence.index += repeat, sequence.q.batch += repeat, sequence.k.batch += repeat;
  return sequence;
}

// The keys in the window of any of a sequence's positions from `begin` to `end`.
FMHA_INLINE KeyRange keys_of_positions(const fmha_attention& a, const Sequence& sequence,
                                       int64_t begin, int64_t end) {
  return keys_in_window(a, sequence.diagonal + begin, sequence.diagonal + end - 1,
                        begin < end ? sequence.k.length : 0);
}

// Some rows of one KV head against some keys. Rows run over positions and, within a position,
// over the query heads of the group, so that those heads share each block of K and V.
struct Task {
  Sequence sequence;
  int64_t kv_head, first_row;
  int rows;
  KeyRange keys;
};

}  // namespace fmha::cpu
