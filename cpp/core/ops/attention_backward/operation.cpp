// The backward pass's record. Its problem starts with the forward one, whose steps it shares.
#include "ops/attention/steps.hpp"
#include "options.hpp"

namespace fmha::attention_backward {
namespace {

using Row = Table<fmha_attention_backward>;
static_assert(int(Row::lse) == attention::Row::lse && offsetof(Options, forward) == 0);

// An input that must be as the forward call's result was.
void describe_like(const Arguments& arguments, int row, const Description::Result& result,
                   const char* meaning, Problem& problem) {
  const Array& array = arguments[row];
  if (!array) return;
  if (array.dtype != result.fresh.dtype) {
    fail(ErrorKind::type, arguments.name(row), " is ", dtype_name(array.dtype), "; expected ",
         dtype_name(result.fresh.dtype), ", as attention's ", meaning, " is");
  }
  if (!same_shape(array, result.fresh)) {
    bad_shape(arguments, row, "; expected ", shape_text(result.fresh), ", as attention's ", meaning,
              " has");
  }
  problem[row] = to_tensor(array, result.axes);
}

void add_gradient(const Arguments& arguments, int row, int of, Description& description) {
  const Options& options = arguments.options<Options>();
  if (!(options.wanted & row_bit(row))) {
    if (!arguments[row]) return;
    fail(ErrorKind::value, "into names ", arguments.name(of), ", which wrt does not");
  }
  const Array& array = arguments[of];
  if (!array) fail(ErrorKind::value, "wrt names ", arguments.name(of), ", which was not given");
  const Operand& operand = Row::operands[of];
  description.add_result(
      row,
      {fresh_array("a gradient", array.shape, array.ndim, array.dtype, arguments[Row::q].place),
       operand.role == Role::input ? heads_axes(array.ndim, options.forward.layout)
                                   : trailing_axes(array.ndim, operand.rank())});
}

void describe(const Arguments& arguments, Description& description) {
  const Options& options = arguments.options<Options>();
  if (arguments[Row::page_table]) {
    fail(ErrorKind::value,
         "page_table has no backward pass; gather the pages, and pass seqstart_k or a batch");
  }
  if (const fmha_dtype k = arguments[Row::k].dtype; is_eight_bit(k)) {
    fail(ErrorKind::type, "k is ", dtype_name(k), ", and 8-bit arrays have no backward pass");
  }
  require_same_dtype(arguments, Row::k, Row::q);
  Problem& problem = description.problem;
  attention::describe_arguments(arguments, problem);
  if (options.deterministic) problem.features |= FMHA_DETERMINISTIC;

  const Array& q = arguments[Row::q];
  const attention::Layout layout = options.forward.layout;
  const fmha_attention& a = problem.attention;
  const auto out = output_like(q, layout, a.v.shape[3], out_dtype_of(options.forward, a));
  const auto lse = lse_like(q, layout, q.dtype);
  for (const int row : {Row::dout, Row::out}) describe_like(arguments, row, out, "output", problem);
  for (const int row : {Row::lse, Row::dlse}) describe_like(arguments, row, lse, "LSE", problem);

  add_gradient(arguments, Row::dq, Row::q, description);
  add_gradient(arguments, Row::dk, Row::k, description);
  add_gradient(arguments, Row::dv, Row::v, description);
  add_gradient(arguments, Row::dbias, Row::bias, description);
  add_gradient(arguments, Row::dsinks, Row::sinks, description);
}

Work cost(const Problem& problem) {
  const fmha_attention_backward& b = problem.attention_backward;
  Work work{.dtype = b.forward.q.dtype, .flops = 0, .bytes_in = 0, .bytes_out = 0, .tasks = 1};
  if (!is_empty(b.forward.q)) work = attention::cost(problem);
  work.flops *= 2.5;
  work.bytes_in += 2 * std::exchange(work.bytes_out, 0);
  for (const int row : problem.numbers(problem.signature().results)) {
    work.bytes_out += distinct_bytes(problem[row]);
  }
  return work;
}

// Never along an axis that a gradient is summed over.
AxisSet splittable(const Problem& problem) {
  const fmha_attention_backward& b = problem.attention_backward;
  const auto sums_bias = [&](int axis) { return present(b.dbias) && b.dbias.shape[axis] == 1; };
  const AxisSet forward = attention::splittable(problem);
  AxisSet axes{};
  if (forward.has(Axis::kv_head) && !sums_bias(1)) axes.add(Axis::kv_head);
  if (forward.has(Axis::sequence) && !sums_bias(0) && !present(b.dsinks)) axes.add(Axis::sequence);
  return axes;
}

}  // namespace

const Operation operation{.describe = describe,
                          .bind = attention::bind,
                          .takes_long_to_bind = attention::takes_long_to_bind,
                          .cost = cost,
                          .sizes = attention::sizes,
                          .splittable = splittable,
                          .split = attention::split,
                          .spans_worth_copying = attention::spans_worth_copying};

}  // namespace fmha::attention_backward
