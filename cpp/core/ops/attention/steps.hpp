// The functions that attention's record is made of, and what they share.
#pragma once

#include "operation.hpp"
#include "options.hpp"

namespace fmha::attention {

using Row = Table<fmha_attention>;

// Whether the host can read where the sequences lie and how long they are.
inline bool knows_queries(const fmha_attention& a) {
  return !a.seqstart_q.on_gpu && !a.q_eff_lens.on_gpu;
}
inline bool knows_keys(const fmha_attention& a) {
  return !a.seqstart_k.on_gpu && !a.kv_eff_lens.on_gpu;
}

// The most keys that a sequence's slot or row of pages can hold.
inline int64_t key_capacity(const fmha_attention& a) {
  if (!present(a.page_table)) return a.k.shape[2];
  if (a.k.shape[0] == 0) return 0;
  return clamp_to(a.page_table.shape[1] * a.k.shape[2], 0, FMHA_MAX_LENGTH);
}

void describe(const Arguments&, Description&);

// Checks the host-held lengths, starts and pages, and sets max_q_len and max_kv_len.
void check_lengths(const Arguments&, fmha_attention&, Interruption&);

// Refuses a negative value in a host mask, where the checked lengths and the window can see it.
void check_mask(const fmha_attention&, int64_t distinct_sequences, Interruption&);

AxisSet splittable(const Problem&);
std::vector<Chunk> split(const Problem&, AxisSet, const fmha_device_info&);

}  // namespace fmha::attention
