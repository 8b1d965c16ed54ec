#include "staging.hpp"

#include "operation.hpp"

namespace fmha::gpu {
namespace {

std::vector<Span> spans_worth_copying(const Problem& problem, int number) {
  const auto spans = operation_of(problem.op).spans_worth_copying;
  return spans ? spans(problem, number) : std::vector<Span>{};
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

// An earlier input whose rows start with this one's, or else -1.
int owner_of(const Problem& problem, int number) {
  const Signature& signature = problem.signature();
  const Operand& operand = signature.operand(number);
  if (operand.role != Role::input || operand.rank() < 4) return -1;
  for (const int other : problem.numbers(signature.inputs)) {
    if (other == number) break;
    const Operand& earlier = signature.operand(other);
    if (earlier.rank() == 4 && std::equal(operand.axes, operand.axes + 3, earlier.axes) &&
        is_start_of_rows(problem[number], problem[other])) {
      return other;
    }
  }
  return -1;
}

// An input that is a view of another stays one, and crosses the bus with it. False for any other.
bool place_as_view(const Problem& host, int number, Problem& staged) {
  const int owner = owner_of(host, number);
  if (owner < 0) return false;
  staged[number] = staged[owner];
  staged[number].shape[3] = host[number].shape[3];
  return true;
}

}  // namespace

Problem as_staged(const Problem& problem) {
  Problem staged = problem;
  for (const int number : host_operands(problem, staged_rows(problem))) {
    if (place_as_view(problem, number, staged)) continue;
    const int rank = problem.signature().operand(number).rank();
    char* const aligned = reinterpret_cast<char*>(tensor_alignment);
    staged[number] = place_operand(problem[number], rank, aligned).tensor;
  }
  return staged;
}

Footprint footprint_of(const Problem& problem) {
  const Signature& signature = problem.signature();
  Footprint footprint;
  for (const int row : host_operands(problem, signature.indices)) {
    footprint.inputs += place_compactly(problem[row], nullptr).bytes;
  }
  for (const int number : host_operands(problem, staged_rows(problem))) {
    if (owner_of(problem, number) >= 0) continue;
    const Operand& operand = signature.operand(number);
    (operand.role == Role::result ? footprint.outputs : footprint.inputs) +=
        place_operand(problem[number], operand.rank(), nullptr).bytes;
  }
  return footprint;
}

bool skips_output_padding(const Problem& problem) {
  return std::ranges::any_of(host_operands(problem, problem.signature().results),
                             [&](int row) { return !spans_worth_copying(problem, row).empty(); });
}

Staging::Staging(const Chunk& chunk, char* memory, char* pinned_outputs) : problem(chunk.problem) {
  const Signature& signature = problem.signature();
  // Index arrays travel with the inputs, which spares the kernel a copy for each.
  for (const int row : host_operands(problem, signature.indices)) {
    const Placed placed = place_compactly(problem[row], memory);
    memory += placed.bytes;
    index_arrays.push_back({problem[row], placed.tensor});
    uploads.push_back(box_between(placed.tensor, problem[row]));
  }
  for (const int number : host_operands(problem, signature.inputs)) place(chunk, number, memory);
  for (const int row : host_operands(problem, signature.results)) {
    place(chunk, row, pinned_outputs ? pinned_outputs : memory);
  }
}

void Staging::place(const Chunk& chunk, int number, char*& room) {
  if (place_as_view(chunk.problem, number, problem)) return;
  const Operand& operand = problem.signature().operand(number);
  const fmha_tensor& host = chunk.problem[number];
  const Placed placed = place_operand(host, operand.rank(), room);
  room += placed.bytes;
  problem[number] = placed.tensor;
  if (operand.axes[0] == Axis::kv_batch && !chunk.pages.empty()) {
    return add_pages(chunk.pages, placed.tensor, host, uploads);
  }

  const bool is_result = operand.role == Role::result;
  const auto add = [&](const fmha_tensor& there, const fmha_tensor& here) {
    if (is_result) return downloads.push_back(box_between(here, there, operand.rank()));
    uploads.push_back(box_between(there, here, operand.rank()));
  };
  const std::vector<Span> spans = spans_worth_copying(chunk.problem, number);
  if (spans.empty()) return add(placed.tensor, host);
  for (const Span& span : spans) {
    if (span.length == 0) continue;
    add(rows_of(placed.tensor, span.batch, span.start, span.length),
        rows_of(host, span.batch, span.start, span.length));
  }
  if (is_result) zero_between(spans, host, zeros);
}

}  // namespace fmha::gpu
