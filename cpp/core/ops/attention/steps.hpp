// The functions that attention's record is made of, and what they share. The backward pass uses
// them too.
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

// As diagonal_of, or nothing where that would read the GPU's memory.
inline std::optional<int64_t> known_diagonal(const fmha_attention& a, int64_t sequence,
                                             int64_t q_len, int64_t kv_len) {
  if (a.q_offset.on_gpu) return {};
  return diagonal_of(a, sequence, q_len, kv_len);
}

// The pages of a sequence that a kernel may read: all but those left of every row's window, as far
// as the host can tell.
inline Range pages_in_reach(const fmha_attention& a, int64_t sequence, int64_t q_len,
                            int64_t kv_len) {
  const std::optional<int64_t> diagonal = known_diagonal(a, sequence, q_len, kv_len);
  const int64_t first_key = diagonal ? keys_in_window(a, *diagonal, *diagonal, kv_len).begin : 0;
  const int64_t page_size = a.k.shape[2], first = first_key / page_size;
  return {first, first_key < kv_len ? ceil_div(kv_len, page_size) - first : 0};
}

// The most keys that a sequence's slot or row of pages can hold.
inline int64_t key_capacity(const fmha_attention& a) {
  if (!present(a.page_table)) return a.k.shape[2];
  if (a.k.shape[0] == 0) return 0;
  return clamp_to(a.page_table.shape[1] * a.k.shape[2], 0, FMHA_MAX_LENGTH);
}

// Of an operand that is indexed by position within a sequence.
inline fmha_block block_of(const fmha_attention& a, int row) {
  return row == Row::mask ? a.mask_block : kOnePair;
}

template <class Name>
void require_q_offset(int64_t offset, int64_t rows, int64_t keys, const Name& name) {
  if (offset >= least_q_offset(keys) && offset <= greatest_q_offset(rows)) return;
  fail(ErrorKind::value, name(), " is ", offset, "; expected ", least_q_offset(keys), " to ",
       greatest_q_offset(rows), ", so that no row is 2^30 positions from a key");
}

fmha_dtype out_dtype_of(const Options&, const fmha_attention&);

// All but `out` and `lse`.
void describe_arguments(const Arguments&, Problem&);
void describe(const Arguments&, Description&);

void bind(const Arguments&, Problem&, Interruption&);
bool takes_long_to_bind(const Problem&);

// Checks the host-held lengths, starts, offsets and pages, and sets max_q_len and max_kv_len.
void check_lengths(const Arguments&, fmha_attention&, Interruption&);

// Refuses a negative value in a host mask, where the checked lengths and the window can see it.
void check_mask(const fmha_attention&, int64_t distinct_sequences, Interruption&);

// Refuses a host-held scale of a tensor, a head or a sequence that is no positive, normal number.
void check_scales(const Arguments&, const fmha_attention&, Interruption&);

Work cost(const Problem&);
Sizes sizes(const Problem&);
std::vector<Span> spans_worth_copying(const Problem&, int row);

AxisSet splittable(const Problem&);
std::vector<Chunk> split(const Problem&, AxisSet, const fmha_device_info&);

}  // namespace fmha::attention
