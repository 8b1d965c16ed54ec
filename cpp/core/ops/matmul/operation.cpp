// Matmul's record.
#include "operation.hpp"

#include <algorithm>
#include <cmath>

#include "problem/results.hpp"

namespace fmha::matmul {
namespace {

using Row = Table<fmha_matmul>;

void describe(const Arguments& arguments, Description& description) {
  const Array &a = arguments[Row::a], &b = arguments[Row::b];
  if (b.dtype != a.dtype) {
    fail(ErrorKind::type, "a is ", dtype_name(a.dtype), " and b is ", dtype_name(b.dtype),
         "; expected one dtype for both");
  }
  const auto bad_shapes = [&](const auto&... expected) {
    bad_shape(arguments, Row::a, " and b has shape ", shape_text(b), "; expected ", expected...);
  };
  if (a.ndim != 2 || b.ndim != 2 || a.shape[1] != b.shape[0]) bad_shapes("(M, K) and (K, N)");
  if (std::max({a.shape[0], a.shape[1], b.shape[1]}) > FMHA_MAX_LENGTH) {
    bad_shapes("no axis longer than ", FMHA_MAX_LENGTH);
  }
  constexpr AxisMap axes = trailing_axes(2, 2);
  description.problem.matmul.a = to_tensor(a, axes);
  description.problem.matmul.b = to_tensor(b, axes);
  const int64_t shape[] = {a.shape[0], b.shape[1]};
  description.add_result(Row::out, {fresh_array("the output", shape, 2, a.dtype, a.place), axes});
}

Work cost(const Problem& problem) {
  constexpr double task_side = 64, task_depth = 1024;  // the smallest that kernels cut
  const fmha_matmul& m = problem.matmul;
  const double rows = m.a.shape[0], depth = m.a.shape[1], columns = m.b.shape[1];
  const double item = element_size(m.a.dtype);
  return {.dtype = m.a.dtype,
          .flops = 2 * rows * depth * columns,
          .bytes_in = item * depth * (rows + columns),
          .bytes_out = item * rows * columns,
          .tasks = std::ceil(rows / task_side) * std::ceil(columns / task_side) *
                   std::ceil(depth / task_depth)};
}

Sizes sizes(const Problem& problem) {
  const fmha_matmul& m = problem.matmul;
  return {{{"M", rounded_up(m.a.shape[0])},
           {"K", rounded_up(m.a.shape[1])},
           {"N", rounded_up(m.b.shape[1])}}};
}

AxisSet splittable(const Problem&) { return {Axis::row}; }

}  // namespace

const Operation operation{
    .describe = describe, .cost = cost, .sizes = sizes, .splittable = splittable};

}  // namespace fmha::matmul
