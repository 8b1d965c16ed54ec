// Attention's record.
#include "problem/indices.hpp"
#include "steps.hpp"

namespace fmha::attention {

void bind(const Arguments& arguments, Problem& problem, Interruption& interruption) {
  fmha_attention& a = problem.attention;
  if (const Array& pair = arguments[Row::seed]; pair.on_host()) {
    const auto* words = static_cast<const uint64_t*>(pair.data);
    a.dropout_seed = words[0];
    a.dropout_offset = words[pair.stride[0] / 8];
  }
  a.v_is_in_k = is_start_of_rows(a.v, a.k);
  check_lengths(arguments, a, interruption);
  if (is_eight_bit(a.k.dtype)) check_scales(arguments, a, interruption);
  if (is_integer(a.mask.dtype)) {
    check_mask(a, distinct_sequences(arguments, a.sequences), interruption);
  }
}

bool takes_long_to_bind(const Problem& problem) {
  const fmha_attention& a = problem.attention;
  const int64_t pages = on_host(a.page_table) ? a.page_table.shape[1] : 0;
  const int64_t ranges = on_host(a.key_ranges) ? distinct_bytes(a.key_ranges) / 8 : 0;
  return is_integer(a.mask.dtype) || a.sequences * (1 + pages) + ranges > 1 << 16;
}

Work cost(const Problem& problem) {
  constexpr int64_t task_rows = 64, task_keys = 384;  // the smallest that kernels cut
  const fmha_attention& a = problem.attention;
  double pairs = 0, rows = 0, keys = 0, tasks = 0;
  for (int64_t s = 0; s < a.sequences; ++s) {
    const int64_t q_len = knows_queries(a) ? query_span(a, s).length : a.max_q_len;
    const int64_t kv_len = knows_keys(a) ? key_span(a, s).length : a.max_kv_len;
    const int64_t middle = known_diagonal(a, s, q_len, kv_len).value_or(kv_len - q_len) + q_len / 2;
    const KeyRange seen = keys_in_window(a, middle, middle, kv_len);
    pairs += static_cast<double>(q_len) * (seen.end - seen.begin);
    rows += q_len;
    keys += kv_len;
    const int64_t head_rows = q_len * (a.q.shape[1] / a.k.shape[1]);
    tasks += ceil_div(head_rows, task_rows) * ceil_div(kv_len, std::max(task_keys, 4 * head_rows));
  }
  const auto token_bytes = [](const fmha_tensor& t) {
    return static_cast<double>(t.shape[1] * t.shape[3] * element_size(t.dtype));
  };
  return {.dtype = a.q.dtype,
          .flops = 2.0 * (a.q.shape[3] + a.v.shape[3]) * a.q.shape[1] * pairs,
          .bytes_in = rows * token_bytes(a.q) + keys * (token_bytes(a.k) + token_bytes(a.v)) +
                      distinct_bytes(a.mask) + distinct_bytes(a.bias),
          .bytes_out = rows * token_bytes(a.out),
          .tasks = tasks * a.k.shape[1]};
}

Sizes sizes(const Problem& problem) {
  const fmha_attention& a = problem.attention;
  const int64_t window = std::min(a.window_left + a.window_right + 1, a.max_kv_len);
  return {{{"B", rounded_up(a.sequences)},
           {"Hq", a.q.shape[1]},
           {"Hk", a.k.shape[1]},
           {"Sq", rounded_up(a.max_q_len)},
           {"Sk", rounded_up(a.max_kv_len)},
           {"D", a.q.shape[3]},
           {"Dv", a.v.shape[3]},
           {"span", problem.features & FMHA_WINDOW ? rounded_up(window) : 0},
           {"page", present(a.page_table) ? a.k.shape[2] : 0}}};
}

// Each sequence's tokens, when it is worth a copy each to leave the padding out.
std::vector<Span> spans_worth_copying(const Problem& problem, int row) {
  constexpr int64_t first_copy = 4 << 10, further_copy = 32 << 10;  // their cost, in bytes moved
  const Axis* axes = problem.signature().operands[row].axes;
  const bool keys = axes[2] == Axis::kv_token;
  if (axes[3] == Axis::none || !(keys || axes[2] == Axis::token)) return {};
  const fmha_attention& a = problem.attention;
  const fmha_tensor& t = problem[row];
  const int64_t copies_cost = first_copy + (a.sequences - 1) * further_copy;
  const int64_t position_bytes = t.shape[1] * t.shape[3] * element_size(t.dtype);
  int64_t spared = t.shape[0] * t.shape[2] * position_bytes;
  const bool known = keys ? knows_keys(a) && !present(a.page_table) : knows_queries(a);
  if (!known || spared < copies_cost) return {};
  std::vector<Span> spans;
  for (int64_t s = 0; s < a.sequences; ++s) {
    spans.push_back(keys ? key_span(a, s) : query_span(a, s));
    spared -= spans.back().length * position_bytes;
  }
  if (spared < copies_cost) spans.clear();
  return spans;
}

const Operation operation{.describe = describe,
                          .bind = bind,
                          .takes_long_to_bind = takes_long_to_bind,
                          .cost = cost,
                          .sizes = sizes,
                          .splittable = splittable,
                          .split = split,
                          .spans_worth_copying = spans_worth_copying};

}  // namespace fmha::attention
