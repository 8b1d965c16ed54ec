// The checks on effective lengths, sequence starts and page tables.
#include <algorithm>

#include "attention_checks.hpp"
#include "fmha/lengths.hpp"

namespace fmha {
namespace {

template <class Integer>
int64_t load(const char* address) {
  const auto value = __atomic_load_n(reinterpret_cast<const Integer*>(address), __ATOMIC_RELAXED);
  return std::is_unsigned_v<Integer> ? std::min<uint64_t>(value, INT64_MAX) : int64_t(value);
}

// Checks read the caller's own integers, so that an error shows the value before any narrowing.
int64_t entry(const Array& array, int64_t row, int64_t column = 0) {
  const char* address = static_cast<const char*>(array.data) + row * array.stride[0];
  if (column) address += column * array.stride[1];
  switch (array.dtype) {
    case FMHA_INT32: return load<int32_t>(address);
    case FMHA_INT64: return load<int64_t>(address);
    case FMHA_INT8: return load<int8_t>(address);
    case FMHA_INT16: return load<int16_t>(address);
    case FMHA_UINT8: return load<uint8_t>(address);
    case FMHA_UINT16: return load<uint16_t>(address);
    case FMHA_UINT32: return load<uint32_t>(address);
    default: return load<uint64_t>(address);
  }
}

// Counts the steps of a loop over index arrays, and now and then looks for Ctrl-C.
struct Progress {
  Interruption& interruption;
  uint16_t steps = 0;

  void step() {
    if (++steps == 0 && interruption.check()) fail(ErrorKind::interrupted, "interrupted");
  }
};

// The queries or the keys.
struct Side {
  const Arguments& arguments;
  Argument starts_argument, lengths_argument;
  int64_t capacity;
  const char* capacity_meaning;
  Progress& progress;

  const Array& starts() const { return arguments[starts_argument]; }
  const Array& lengths() const { return arguments[lengths_argument]; }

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
      fail(ErrorKind::value, argument_name(lengths_argument), "[", sequence, "] is ", value,
           "; expected 0 to ", room, ", ",
           starts().on_host() ? join("its slot in ", argument_name(starts_argument))
                              : capacity_meaning);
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
    const int64_t value = entry(starts(), index);
    if (value < least || value > capacity) {
      fail(ErrorKind::value, argument_name(starts_argument), "[", index, "] is ", value,
           "; expected ", least, " to ", capacity, ": starts are non-decreasing and do not pass ",
           capacity_meaning);
    }
    return value;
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
  const Array& table = keys.arguments[arg_page_table];
  const int64_t page_size = a.k.shape[2], pool = a.k.shape[0];
  for (int64_t sequence = 0; sequence < sequences; ++sequence) {
    const int64_t rows = queries.host_knows_lengths() ? queries.length(sequence) : 1;
    const int64_t length = keys.length(sequence);
    if (rows == 0) continue;
    const int64_t position = diagonal_of(a, rows, length);
    const int64_t first_key = keys_in_window(a, position, position, length).begin;
    const int64_t first = first_key / page_size, end = ceil_div(length, page_size);
    for (int64_t page = first; page < (table.stride[1] ? end : std::min(end, first + 1)); ++page) {
      keys.progress.step();
      const int64_t value = entry(table, sequence, page);
      if (value >= 0 && value < pool) continue;
      fail(ErrorKind::value, "page_table[", sequence, ", ", page, "] is ", value,
           "; expected 0 to ", pool - 1, ", one of the pages of k and v");
    }
  }
}

// A mask or bias indexed by position within a sequence has to reach the end of the longest.
void fit_within(const Side& side, Argument argument, int64_t size, const char* unit,
                int64_t& longest) {
  if (size >= longest) return;
  if (side.host_knows_lengths()) {
    fail(ErrorKind::value, argument_name(argument), " has shape ",
         shape_text(side.arguments[argument]), "; expected at least ", longest, unit,
         ", as the longest sequence has");
  }
  longest = size;
}

}  // namespace

int64_t distinct_sequences(const Arguments& arguments, int64_t sequences) {
  for (int index = arg_q_eff_lens; is_index(Argument(index)); ++index) {
    if (arguments.arrays[index] && arguments.arrays[index].stride[0]) return sequences;
  }
  return std::min<int64_t>(sequences, 1);
}

void bind_indices(const Array& array, Argument argument, fmha_tensor& tensor, Call& call,
                  Interruption& interruption) {
  const bool on_gpu = array.place.is_gpu();
  if (on_gpu ? array.dtype != FMHA_INT32 && array.dtype != FMHA_INT64 : !is_integer(array.dtype)) {
    fail(ErrorKind::type, argument_name(argument), " is ", dtype_name(array.dtype), "; expected ",
         on_gpu ? "int32 or int64 on a GPU" : "integers");
  }
  tensor = to_tensor(array, {{0, array.ndim == 2 ? 1 : -1, -1, -1}});
  if (on_gpu || array.dtype == FMHA_INT32) return;
  const int64_t rows = tensor.stride[0] ? tensor.shape[0] : std::min<int64_t>(tensor.shape[0], 1);
  const int64_t columns =
      tensor.stride[1] ? tensor.shape[1] : std::min<int64_t>(tensor.shape[1], 1);
  std::vector<int32_t>& narrow = call.converted_indices.emplace_front();
  narrow.reserve(rows * columns);
  Progress progress{interruption};
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      // Saturates: check_lengths refuses such a value unless it is in a page slot that is unused.
      narrow.push_back(clamp_to(entry(array, row, column), INT32_MIN, INT32_MAX));
      progress.step();
    }
  }
  tensor.data = narrow.data();
  tensor.dtype = FMHA_INT32;
  tensor.stride[0] = rows > 1 ? columns : 0;
  tensor.stride[1] = columns > 1;
}

void check_lengths(const Arguments& arguments, const AttentionOptions& options, fmha_attention& a,
                   Interruption& interruption) {
  Progress progress{interruption};
  const bool paged = present(a.page_table);
  const Side queries{arguments,    arg_seqstart_q,    arg_q_eff_lens,
                     a.q.shape[2], "the length of q", progress};
  const Side keys{arguments,
                  arg_seqstart_k,
                  arg_kv_eff_lens,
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
  for (const auto& [argument, tensor] : {std::pair{arg_mask, &a.mask}, {arg_bias, &a.bias}}) {
    if (!present(*tensor)) continue;
    fit_within(queries, argument, tensor->shape[2], " rows", a.max_q_len);
    fit_within(keys, argument, tensor->shape[3], " keys", a.max_kv_len);
  }

  if (!keys.lengths().on_host()) return;
  const bool position_matters =
      options.causal || options.window_left || options.window_right || present(a.alibi_slopes);
  if (position_matters && !a.top_left && !queries.lengths() && queries.host_knows_lengths()) {
    require_clear_diagonal(queries, keys, sequences);
  }
  if (arguments[arg_page_table].on_host()) check_pages(queries, keys, sequences, a);
}

}  // namespace fmha
