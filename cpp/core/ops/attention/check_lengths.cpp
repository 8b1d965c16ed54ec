// The checks on effective lengths, sequence starts, offsets and page tables.
#include <algorithm>

#include "problem/indices.hpp"
#include "steps.hpp"

namespace fmha::attention {
namespace {

// The queries or the keys.
struct Side {
  const Arguments& arguments;
  int starts_row, lengths_row;
  int64_t capacity;
  const char* capacity_meaning;
  Progress& progress;

  const Array& starts() const { return arguments[starts_row]; }
  const Array& lengths() const { return arguments[lengths_row]; }

  bool host_knows_lengths() const {
    return lengths() ? lengths().on_host() : !starts() || starts().on_host();
  }

  // An upper bound where the host does not know it.
  int64_t length(int64_t sequence) const {
    progress.step();
    const int64_t room = slot(sequence);
    if (!lengths().on_host()) return room;
    const int64_t value = entry(lengths(), sequence);
    if (value < 0 || value > room) {
      fail(
          ErrorKind::value, arguments.name(lengths_row), "[", sequence, "] is ", value,
          "; expected 0 to ", room, ", ",
          starts().on_host() ? join("its slot in ", arguments.name(starts_row)) : capacity_meaning);
    }
    return value;
  }

  int64_t longest(int64_t sequences) const {
    if (!starts().on_host() && !lengths().on_host()) return capacity;
    if (starts().on_host()) start(0, 0);
    int64_t most = 0;
    for (int64_t sequence = 0; sequence < sequences; ++sequence) {
      most = std::max(most, length(sequence));
    }
    return most;
  }

  int64_t slot(int64_t sequence) const {
    if (!starts().on_host()) return capacity;
    const int64_t first = start(sequence, 0);
    return start(sequence + 1, first) - first;
  }

  int64_t start(int64_t index, int64_t least) const {
    return checked_start(arguments, starts_row, index, least, capacity, capacity_meaning);
  }
};

// Padded queries with shorter keys would shift the diagonal and quietly hide the wrong keys.
void require_clear_diagonal(const Side& queries, const Side& keys, int64_t sequences) {
  for (int64_t sequence = 0; sequence < sequences; ++sequence) {
    const int64_t rows = queries.length(sequence), length = keys.length(sequence);
    if (length == 0 || length >= rows) continue;
    fail(ErrorKind::value, "kv_eff_lens[", sequence, "] is ", length, ", less than the ", rows,
         " query rows, and positions are aligned bottom right; pass q_eff_lens too (the same "
         "lengths, for padded self-attention)");
  }
}

void check_pages(const Side& queries, const Side& keys, int64_t sequences,
                 const fmha_attention& a) {
  const Array& table = keys.arguments[Row::page_table];
  for (int64_t sequence = 0; sequence < sequences; ++sequence) {
    const int64_t rows = queries.host_knows_lengths() ? queries.length(sequence) : 1;
    const int64_t length = keys.length(sequence);
    if (rows == 0) continue;
    auto [first, count] = pages_in_reach(a, sequence, rows, length);
    if (!table.stride[1]) count = std::min<int64_t>(count, 1);
    for (int64_t page = first; page < first + count; ++page) {
      keys.progress.step();
      require_page(table, sequence, page, a.k.shape[0]);
    }
  }
}

// An array that is indexed by position within a sequence has to reach the end of the longest.
void fit_within(const Side& side, int row, int64_t entries, int64_t per_entry, const char* unit,
                int64_t& longest) {
  const int64_t needed = ceil_div(longest, per_entry);
  if (entries >= needed) return;
  if (side.host_knows_lengths()) {
    bad_shape(side.arguments, row, "; expected at least ", needed,
              per_entry > 1 ? join(" blocks of ", per_entry) : "", unit,
              ", as the longest sequence has");
  }
  longest = entries * per_entry;
}

}  // namespace

void check_lengths(const Arguments& arguments, fmha_attention& a, Interruption& interruption) {
  const Options& options = arguments.options<Options>();
  Progress progress{interruption};
  const bool paged = present(a.page_table);
  const Side queries{arguments,    Row::seqstart_q,   Row::q_eff_lens,
                     a.q.shape[2], "the length of q", progress};
  const Side keys{arguments,
                  Row::seqstart_k,
                  Row::kv_eff_lens,
                  key_capacity(a),
                  paged ? "all that a row of page_table holds" : "the length of k",
                  progress};
  const int64_t sequences = distinct_sequences(arguments, a.sequences);
  a.max_q_len = queries.longest(sequences);
  a.max_kv_len = keys.longest(sequences);

  if (options.max_seqlen_q && *options.max_seqlen_q < a.max_q_len) {
    if (queries.host_knows_lengths()) {
      fail(ErrorKind::value, "max_seqlen_q is ", *options.max_seqlen_q, "; expected at least ",
           a.max_q_len, ", the longest query length");
    }
    a.max_q_len = *options.max_seqlen_q;
  }
  for (const int row : arguments.numbers(row_bit(Row::mask) | row_bit(Row::bias))) {
    const fmha_block block = block_of(a, row);
    fit_within(queries, row, tensors_of(a)[row].shape[2], block.rows, " rows", a.max_q_len);
    fit_within(keys, row, tensors_of(a)[row].shape[3], block.keys, " keys", a.max_kv_len);
  }
  if (present(a.key_ranges)) {
    fit_within(queries, Row::key_ranges, a.key_ranges.shape[2], 1, " rows", a.max_q_len);
  }

  const Array& offsets = arguments[Row::q_offset];
  for (int64_t sequence = 0; offsets.on_host() && sequence < sequences; ++sequence) {
    progress.step();
    require_q_offset(entry(offsets, sequence), queries.capacity, keys.capacity,
                     [&] { return join("q_offset[", sequence, "]"); });
  }

  if (!keys.lengths().on_host()) return;
  const bool position_matters =
      options.causal || options.window_left || options.window_right || present(a.alibi_slopes);
  const bool is_bottom_right = !a.top_left && !offsets;
  if (position_matters && is_bottom_right && !queries.lengths() && queries.host_knows_lengths()) {
    require_clear_diagonal(queries, keys, sequences);
  }
  if (arguments[Row::page_table].on_host()) check_pages(queries, keys, sequences, a);
}

}  // namespace fmha::attention
