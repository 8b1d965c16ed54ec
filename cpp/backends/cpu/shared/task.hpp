// An attention problem as its kernels see it, and the pieces into which it is cut.
#pragma once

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
  int64_t group = a.q.shape[1] / a.k.shape[1];  // query heads per KV head
  Summary mask_summary = {}, bias_summary = {};
};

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

// Some rows of one KV head against some keys. Rows run over positions and, within a position,
// over the query heads of the group, so that those heads share each block of K and V.
struct Task {
  Sequence sequence;
  int64_t kv_head, first_row;
  int rows;
  KeyRange keys;
};

}  // namespace fmha::cpu
