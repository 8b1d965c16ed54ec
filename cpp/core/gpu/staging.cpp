#include "staging.hpp"

#include "fmha/lengths.hpp"

namespace fmha::gpu {
namespace {

// Index arrays travel with the operands, which spares the kernel a copy for each.
template <class Visit>
void for_each_host_index_array(const fmha_problem& problem, const Visit& visit) {
  if (problem.op != FMHA_OP_ATTENTION) return;
  const fmha_attention& a = problem.attention;
  for (const fmha_tensor* array :
       {&a.q_eff_lens, &a.kv_eff_lens, &a.seqstart_q, &a.seqstart_k, &a.page_table}) {
    if (on_host(*array)) visit(*array);
  }
}

// The part of an operand from which sequences take their rows, when it is worth a copy each to
// leave the padding out. Otherwise empty.
std::vector<Span> spans_worth_copying(const fmha_attention& a, const fmha_tensor& t, bool keys) {
  constexpr int64_t first_copy = 4 << 10, further_copy = 32 << 10;  // their cost, in bytes moved
  const int64_t cost = first_copy + (a.sequences - 1) * further_copy;
  const int64_t position_bytes = t.shape[1] * t.shape[3] * element_size(t.dtype);
  int64_t spared = t.shape[0] * t.shape[2] * position_bytes;
  const bool known = keys ? knows_keys(a) && !present(a.page_table) : knows_queries(a);
  if (!known || spared < cost) return {};
  std::vector<Span> spans;
  for (int64_t s = 0; s < a.sequences; ++s) {
    spans.push_back(keys ? key_span(a, s) : query_span(a, s));
    spared -= spans.back().length * position_bytes;
  }
  if (spared < cost) spans.clear();
  return spans;
}

fmha_tensor rows_of(const fmha_tensor& t, int64_t batch, int64_t first, int64_t count) {
  return narrow(narrow(t, 0, batch, 1), 2, first, count);
}

Box zeros_for(const fmha_tensor& t) {
  static constexpr double zero_row[FMHA_MAX_HEAD_DIM] = {};
  const int64_t item = element_size(t.dtype);
  Box box{static_cast<char*>(t.data), reinterpret_cast<const char*>(zero_row), item, 0, {}};
  for (int axis = 0; axis < 4; ++axis) {
    box.add_axis(t.shape[axis], t.stride[axis] * item, axis == 3 ? item : 0);
  }
  return box;
}

void zero_between(const std::vector<Span>& spans, const fmha_tensor& out, std::vector<Box>& zeros) {
  for (size_t i = 0; i < spans.size(); ++i) {
    const Span& span = spans[i];
    if (i == 0 && span.start > 0) zeros.push_back(zeros_for(rows_of(out, 0, 0, span.start)));
    const bool next_follows = i + 1 < spans.size() && spans[i + 1].batch == span.batch;
    const int64_t begin = span.start + span.length;
    const int64_t end = next_follows ? spans[i + 1].start : out.shape[2];
    if (begin < end) zeros.push_back(zeros_for(rows_of(out, span.batch, begin, end - begin)));
  }
}

// One copy for each run of consecutive pages.
void add_pages(const std::vector<int32_t>& pages, const fmha_tensor& placed,
               const fmha_tensor& pool, std::vector<Box>& uploads) {
  const Box all = box_between(placed, pool, 4);
  for (size_t first = 0, end = 0; first < pages.size(); first = end) {
    while (++end < pages.size() && pages[end] == pages[end - 1] + 1) {
    }
    Box& run = uploads.emplace_back(all.narrowed(0, first, end - first));
    run.from = all.from + pages[first] * all.axes[0].from;
  }
}

}  // namespace

Footprint footprint_of(const fmha_problem& problem) {
  Footprint footprint;
  for_each_host_index_array(problem, [&](const fmha_tensor& array) {
    footprint.inputs += place_compactly(array, nullptr).bytes;
  });
  for_each_host_operand(problem, [&](const fmha_tensor& tensor, Operand operand) {
    (operand.is_output() ? footprint.outputs : footprint.inputs) +=
        place_operand(tensor, operand.rank, nullptr).bytes;
  });
  return footprint;
}

bool skips_output_padding(const fmha_problem& problem) {
  const fmha_attention& a = problem.attention;
  return problem.op == FMHA_OP_ATTENTION && !spans_worth_copying(a, a.out, false).empty();
}

Staging::Staging(const Chunk& chunk, char* memory, char* pinned_outputs) : problem(chunk.problem) {
  for_each_host_index_array(problem, [&](const fmha_tensor& array) {
    const Placed placed = place_compactly(array, memory);
    memory += placed.bytes;
    index_arrays.push_back({array, placed.tensor});
    uploads.push_back(box_between(placed.tensor, array));
  });

  for_each_host_operand(problem, [&](fmha_tensor& tensor, Operand operand) {
    const fmha_tensor host = tensor;
    char*& room = operand.is_output() && pinned_outputs ? pinned_outputs : memory;
    const Placed placed = place_operand(host, operand.rank, room);
    room += placed.bytes;
    tensor = placed.tensor;
    const bool keys = operand.role == Operand::keys;
    if (keys && !chunk.pages.empty()) return add_pages(chunk.pages, tensor, host, uploads);

    const auto add = [&](const fmha_tensor& there, const fmha_tensor& here) {
      if (operand.is_output()) return downloads.push_back(box_between(here, there, operand.rank));
      uploads.push_back(box_between(there, here, operand.rank));
    };
    std::vector<Span> spans;
    if (operand.rank == 4) spans = spans_worth_copying(chunk.problem.attention, host, keys);
    if (spans.empty()) return add(tensor, host);
    for (const Span& span : spans) {
      if (span.length == 0) continue;
      add(rows_of(tensor, span.batch, span.start, span.length),
          rows_of(host, span.batch, span.start, span.length));
    }
    if (operand.is_output()) zero_between(spans, host, zeros);
  });
}

}  // namespace fmha::gpu
