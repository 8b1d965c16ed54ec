// Cuts attention on host arrays into chunks: by sequences, then heads, then rows.
#include <algorithm>

#include "steps.hpp"

namespace fmha::attention {
namespace {

fmha_tensor index_tensor(std::vector<int32_t>& values, int64_t rows, int64_t columns = 1) {
  const int64_t row_stride = rows > 1 ? columns : 0, column_stride = columns > 1;
  return {values.data(), {rows, columns, 1, 1}, {row_stride, column_stride, 0, 0}, FMHA_INT32, 0};
}

// If so, every key has to lie in one chunk, even where no row sees it.
bool has_result_for_keys(const Problem& problem) {
  for (const int row : problem.numbers(problem.signature().results)) {
    const Axis* axes = problem.signature().operands[row].axes;
    if (axes[2] == Axis::kv_token || axes[3] == Axis::key) return true;
  }
  return false;
}

bool can_gather_pages(const fmha_attention& a) {
  return on_host(a.page_table) && knows_queries(a) && knows_keys(a) && on_host(a.k) &&
         on_host(a.v) && a.k.shape[0] > 0 && a.k.shape[2] > 0 && !a.k_scale.stride[0] &&
         !a.v_scale.stride[0];
}

// Replaces the pools with the pages that the chunk reads, in the caller's order.
void gather_pages(Chunk& chunk) {
  fmha_attention& a = chunk.problem.attention;
  const int64_t page_size = a.k.shape[2];
  const int64_t columns = std::min(a.page_table.shape[1], ceil_div(a.max_kv_len, page_size) + 1);
  std::vector<int32_t>& table = chunk.indices.emplace_front(a.sequences * columns, -1);
  for (int64_t s = 0; s < a.sequences; ++s) {
    const int64_t q_len = query_span(a, s).length, kv_len = key_span(a, s).length;
    const auto [first, count] = pages_in_reach(a, s, q_len, kv_len);
    for (int64_t page = first; page < first + count; ++page) {
      chunk.pages.push_back(table[s * columns + page] = page_of(a, s, page));
    }
  }
  if (chunk.pages.empty()) chunk.pages.push_back(0);
  std::sort(chunk.pages.begin(), chunk.pages.end());
  chunk.pages.erase(std::unique(chunk.pages.begin(), chunk.pages.end()), chunk.pages.end());
  for (int32_t& entry : table) {
    entry = std::lower_bound(chunk.pages.begin(), chunk.pages.end(), entry) - chunk.pages.begin();
  }
  a.page_table = index_tensor(table, a.sequences, columns);
  // The stride stays, even for one page: it leads to the caller's pages.
  a.k.shape[0] = a.v.shape[0] = chunk.pages.size();
}

// Whether the positions before the first and after the last sequence go with that sequence.
enum class Ends { kept, dropped };

// Narrows packed `starts` to some sequences, and returns the positions that they now count from.
Range rebase(Chunk& chunk, fmha_tensor& starts, Range sequences, int64_t positions, Ends ends) {
  const bool keep_ends = ends == Ends::kept;
  std::vector<int32_t>& storage = chunk.indices.emplace_front();
  for (int64_t i = 0; i <= sequences.count; ++i) {
    const int64_t lowest = i ? storage.back() : 0;
    storage.push_back(clamp_to(load_index(starts, sequences.first + i), lowest, positions));
  }
  const bool is_last = sequences.first + sequences.count + 1 == starts.shape[0];
  int64_t begin = keep_ends && sequences.first == 0 ? 0 : storage.front();
  int64_t end = keep_ends && is_last ? positions : storage.back();
  if (!keep_ends && begin == end && positions > 0) {  // kernels may decline an empty tensor
    begin = std::min(begin, positions - 1);
    end = begin + 1;
  }
  for (int32_t& start : storage) start -= begin;
  starts = index_tensor(storage, sequences.count + 1);
  return {begin, end - begin};
}

void narrow_sequences(Chunk& chunk, Range sequences) {
  fmha_attention& a = chunk.problem.attention;
  if (present(a.seqstart_q)) {
    chunk.narrow(Axis::token, rebase(chunk, a.seqstart_q, sequences, a.q.shape[2], Ends::kept));
  } else {
    chunk.narrow(Axis::batch, sequences);
  }
  if (present(a.seqstart_k)) {
    const Ends ends = has_result_for_keys(chunk.problem) ? Ends::kept : Ends::dropped;
    chunk.narrow(Axis::kv_token, rebase(chunk, a.seqstart_k, sequences, a.k.shape[2], ends));
  } else if (!present(a.page_table)) {
    chunk.narrow(Axis::kv_batch, sequences);
  }
  chunk.narrow(Axis::sequence, sequences);
  a.sequences = sequences.count;

  int64_t max_q_len = 0, max_kv_len = 0;
  for (int64_t s = 0; s < a.sequences; ++s) {
    max_q_len = std::max(max_q_len, knows_queries(a) ? query_span(a, s).length : a.max_q_len);
    max_kv_len = std::max(max_kv_len, knows_keys(a) ? key_span(a, s).length : a.max_kv_len);
  }
  a.max_q_len = max_q_len;
  a.max_kv_len = max_kv_len;
}

// The heads are whole groups, or lie within one.
void narrow_heads(Chunk& chunk, Range heads) {
  const fmha_attention& a = chunk.problem.attention;
  const int64_t group = a.q.shape[1] / a.k.shape[1];
  chunk.narrow(Axis::kv_head, {heads.first / group, ceil_div(heads.count, group)});
  chunk.narrow(Axis::head, heads);
}

void narrow_rows(Chunk& chunk, Range rows) {
  chunk.narrow(Axis::token, rows);
  chunk.narrow(Axis::row, rows);
  chunk.problem.attention.max_q_len = rows.count;
}

// Leaves behind the part of a host-held cache that lies past every length.
void drop_unused_keys(Chunk& chunk) {
  fmha_attention& a = chunk.problem.attention;
  if (can_gather_pages(a)) return gather_pages(chunk);
  if (present(a.page_table) || present(a.seqstart_k) || !on_host(a.k)) return;
  if (has_result_for_keys(chunk.problem)) return;
  const Range used{0, std::min(a.k.shape[2], std::max<int64_t>(a.max_kv_len, 1))};
  chunk.narrow(Axis::kv_token, used);
  chunk.narrow(Axis::key, used);
  if (present(a.mask)) a.mask.shape[3] = ceil_div(used.count, a.mask_block.keys);
}

struct Weight {
  double queries = 0, keys = 0;  // bytes; outputs and masks count with the queries
  double total() const { return queries + keys; }
  Weight operator+(Weight other) const { return {queries + other.queries, keys + other.keys}; }
};

// What each sequence takes on the GPU.
class Weights {
 public:
  explicit Weights(const Problem& problem)
      : a_(problem.attention),
        batch_keys_(has_result_for_keys(problem) ? a_.k.shape[2] : a_.max_kv_len) {
    const Signature& signature = problem.signature();
    for (const int row : problem.numbers(signature.inputs | signature.results)) {
      const Axis* axes = signature.operands[row].axes;
      const fmha_tensor& t = problem[row];
      if (axes[3] == Axis::none) continue;
      const double bytes = t.shape[1] * line_bytes(t, 3);
      if (axes[2] == Axis::token) per_row_ += bytes;
      if (axes[2] == Axis::kv_token) per_key_ += bytes;
      if (axes[2] == Axis::row) per_sequence_ += bytes * t.shape[2];
    }
    for (const fmha_tensor* scores : {&a_.mask, &a_.bias}) {
      if (!on_host(*scores)) continue;
      const auto bytes = static_cast<double>(distinct_bytes(narrow(*scores, 0, 0, 1)));
      if (scores->stride[0] || scores->stride[1]) per_sequence_ += bytes;
      if (!scores->stride[1]) repeated += bytes;
    }
  }

  Weight of(int64_t s) const {
    const auto slot = [s](const fmha_tensor& starts) {
      return span_of(starts, fmha_tensor{}, s, FMHA_MAX_LENGTH, FMHA_MAX_LENGTH).slot;
    };
    const int64_t rows = present(a_.seqstart_q) ? slot(a_.seqstart_q) : a_.q.shape[2];
    int64_t keys = present(a_.seqstart_k) ? slot(a_.seqstart_k) : batch_keys_;
    if (can_gather_pages(a_)) keys = round_up(key_span(a_, s).length, a_.k.shape[2]);
    return {rows * per_row_ + per_sequence_, keys * per_key_};
  }

  Weight of_whole_arrays() const {
    return {per_row_ * a_.q.shape[0] * a_.q.shape[2] + per_sequence_ * a_.sequences,
            per_key_ * a_.k.shape[0] * a_.k.shape[2]};
  }

  double repeated = 0;

 private:
  const fmha_attention& a_;
  const int64_t batch_keys_;
  double per_row_ = 0, per_key_ = 0, per_sequence_ = 0;
};

// Calls `take(heads, rows)` for the parts of some sequences. The queries of one key-value head are
// split only if they outweigh its keys several times, since each part needs all of those.
template <class Take>
void divide_heads(const fmha_attention& a, AxisSet axes, Weight weight, double target,
                  const Take& take) {
  const int64_t kv_heads = a.k.shape[1], group = a.q.shape[1] / kv_heads, rows = a.q.shape[2];
  const double queries = weight.queries / kv_heads;
  const double query_target = std::max(target, 4 * weight.keys / kv_heads);
  divide(kv_heads, axes.has(Axis::kv_head) ? weight.total() : 0, target, [&](Range kv) {
    if (kv.count > 1) return take(Range{kv.first * group, kv.count * group}, Range{0, rows});
    divide(group, axes.has(Axis::head) ? queries : 0, query_target, [&](Range heads) {
      heads.first += kv.first * group;
      const double bytes = heads.count == 1 && axes.has(Axis::row) ? queries / group : 0;
      divide(rows, bytes, query_target, [&](Range part) { take(heads, part); });
    });
  });
}

}  // namespace

AxisSet splittable(const Problem& problem) {
  const fmha_attention& a = problem.attention;
  AxisSet axes{};
  const bool needs_whole_pool =
      present(a.page_table) && (on_host(a.k) || on_host(a.v)) && !can_gather_pages(a);
  if (a.sequences > 0 && !a.seqstart_q.on_gpu && !a.seqstart_k.on_gpu && !needs_whole_pool) {
    axes.add(Axis::sequence);
  }
  // A kernel may arrange a sequence's work by its heads and rows, and the cut follows the batch.
  if (problem.features & FMHA_BATCH_INVARIANT) return axes;
  axes.add(Axis::kv_head);
  axes.add(Axis::head);
  // Rows can be taken apart only where nothing depends on their positions.
  constexpr uint32_t positional =
      FMHA_GROUP_MODE | FMHA_CAUSAL | FMHA_WINDOW | FMHA_ALIBI | FMHA_DROPOUT | FMHA_MASK_BLOCK;
  if (!(problem.features & positional) && !present(a.q_eff_lens)) axes.add(Axis::row);
  return axes;
}

std::vector<Chunk> split(const Problem& problem, AxisSet axes, const fmha_device_info& device) {
  const fmha_attention& a = problem.attention;
  std::vector<Chunk> chunks;
  if (is_empty(a.q)) {
    chunks.emplace_back(problem);
    return chunks;
  }
  const Weights weights(problem);
  const bool by_sequences = axes.has(Axis::sequence);
  Weight whole = by_sequences ? Weight{} : weights.of_whole_arrays();
  for (int64_t s = 0; by_sequences && s < a.sequences; ++s) whole = whole + weights.of(s);
  const double target = chunk_bytes(whole.total(), weights.repeated, device);

  const auto add = [&](Range sequences, Weight weight) {
    divide_heads(a, axes, weight, target, [&](Range heads, Range rows) {
      Chunk& chunk = chunks.emplace_back(problem);
      if (sequences.count < a.sequences) narrow_sequences(chunk, sequences);
      if (!chunk.problem.has_output()) return chunks.pop_back();
      if (heads.count < a.q.shape[1]) narrow_heads(chunk, heads);
      if (rows.count < a.q.shape[2]) narrow_rows(chunk, rows);
      drop_unused_keys(chunk);
    });
  };
  if (!by_sequences || whole.total() < 1.5 * target) {
    add({0, a.sequences}, whole);
    return chunks;
  }
  for (int64_t first = 0, end = 0; first < a.sequences; first = end) {
    Weight weight = weights.of(end++);
    while (end < a.sequences && (weight + weights.of(end)).total() <= target) {
      weight = weight + weights.of(end++);
    }
    add({first, end - first}, weight);
  }
  return chunks;
}

}  // namespace fmha::attention
