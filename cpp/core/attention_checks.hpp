// What the two halves of attention's validation share.
#pragma once

#include "call.hpp"
#include "errors.hpp"
#include "thread_pool.hpp"

namespace fmha {

// Brings q, k, v or the output to [batch, head, position, channel].
inline Axes layout_axes(int ndim, const AttentionOptions& options) {
  if (ndim == 2) return {{-1, -1, 0, 1}};
  if (options.heads_last) return {{ndim - 4, ndim - 2, ndim - 3, ndim - 1}};
  return {{ndim - 4, ndim - 3, ndim - 2, ndim - 1}};
}

// The most keys that a sequence's slot or row of pages can hold.
inline int64_t key_capacity(const fmha_attention& a) {
  if (!present(a.page_table)) return a.k.shape[2];
  if (a.k.shape[0] == 0) return 0;
  return clamp_to(a.page_table.shape[1] * a.k.shape[2], 0, FMHA_MAX_LENGTH);
}

// Broadcast index arrays say the same of every sequence, however many there are.
int64_t distinct_sequences(const Arguments&, int64_t sequences);

// Checks the host-held lengths, starts and pages, and sets max_q_len and max_kv_len.
void check_lengths(const Arguments&, const AttentionOptions&, fmha_attention&, Interruption&);

// Refuses a negative value in a host mask, where the checked lengths and the window can see it.
void check_mask(const fmha_attention&, int64_t distinct_sequences, Interruption&);

// Points `tensor` at an index array as kernels take it, converting it if need be.
void bind_indices(const Array& array, Argument argument, fmha_tensor& tensor, Call& call,
                  Interruption&);

}  // namespace fmha
