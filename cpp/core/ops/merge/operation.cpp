// Merge's record.
#include "operation.hpp"

#include <cmath>

#include "fmha/ops/merge.hpp"
#include "options.hpp"

namespace fmha::merge {
namespace {

using Row = Table<fmha_merge>;

void describe(const Arguments& arguments, Description& description) {
  const attention::Layout layout = arguments.options<Options>().layout;
  Problem& problem = description.problem;
  const Array& first = arguments[Row::outs];
  const int64_t channels = attention::heads_tensor(arguments, Row::outs, layout).shape[3];
  const fmha_dtype dtype = arguments[Row::out] ? arguments[Row::out].dtype : first.dtype;
  description.add_result(Row::out, output_like(first, layout, channels, dtype));
  description.add_result(Row::lse, lse_like(first, layout, dtype));

  for (const int number : arguments.numbers(arguments.signature->inputs)) {
    const bool is_lse = arguments.signature->row_of(number) == Row::lses;
    const auto& [result, axes] = description.result(is_lse ? Row::lse : Row::out);
    if (!same_shape(arguments[number], result)) {
      bad_shape(arguments, number, "; expected ", shape_text(result), ", as outs[0] has shape ",
                shape_text(first), " in layout '", attention::layout_name(layout), "'");
    }
    problem[number] = to_tensor(arguments[number], axes);
  }
}

Work cost(const Problem& problem) {
  constexpr double task_elements = 4096;  // about the fewest that kernels take at once
  const Signature& signature = problem.signature();
  const auto bytes_of = [&](Rows rows) {
    double bytes = 0;
    for (const int number : problem.numbers(rows)) bytes += distinct_bytes(problem[number]);
    return bytes;
  };
  const fmha_tensor& out = problem.merge.out;
  const double elements = distinct_bytes(out) / element_size(out.dtype);
  return {.dtype = sum_dtype(out.dtype),
          .flops = 2 * elements * part_count(problem),
          .bytes_in = bytes_of(signature.inputs),
          .bytes_out = bytes_of(signature.results),
          .tasks = std::ceil(elements / task_elements)};
}

AxisSet splittable(const Problem&) { return {Axis::sequence, Axis::head, Axis::row}; }

}  // namespace

const Operation operation{.describe = describe, .cost = cost, .splittable = splittable};

}  // namespace fmha::merge
