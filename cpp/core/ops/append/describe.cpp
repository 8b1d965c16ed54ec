// The checks on shapes, dtypes and scalar options.
#include "ops/attention/scales.hpp"
#include "problem/indices.hpp"
#include "steps.hpp"

namespace fmha::append {
namespace {

using attention::Layout;

void require_together(const Arguments& arguments, int row, int other) {
  if (arguments.has(row) == arguments.has(other)) return;
  if (arguments.has(row)) std::swap(row, other);
  fail(ErrorKind::type, arguments.name(row), " is None but ", arguments.name(other),
       " is given; expected both or neither");
}

void require_alike(const Arguments& arguments, const Problem& problem, int row, int other,
                   std::initializer_list<int> axes) {
  constexpr const char* names[] = {"batch size", "number of heads", "number of tokens", "head dim"};
  for (const int axis : axes) {
    if (!arguments.has(row) || problem[row].shape[axis] == problem[other].shape[axis]) continue;
    bad_shape(arguments, row, " but ", arguments.name(other), " has shape ",
              shape_text(arguments[other]), "; in layout '",
              attention::layout_name(arguments.options<Options>().layout), "' expected the same ",
              names[axis]);
  }
}

void describe_arrays(const Arguments& arguments, Layout layout, Problem& problem) {
  if (!arguments.has(Row::k_cache)) fail(ErrorKind::type, "k_cache is missing");
  require_together(arguments, Row::v, Row::v_cache);
  for (const int row : {Row::k, Row::v, Row::q, Row::k_cache, Row::v_cache}) {
    if (!arguments.has(row)) continue;
    require_same_dtype(arguments, row, row < Row::k_cache ? Row::k : Row::k_cache);
    problem[row] = attention::heads_tensor(arguments, row, layout);
  }
  require_alike(arguments, problem, Row::v, Row::k, {0, 1, 2});
  require_alike(arguments, problem, Row::q, Row::k, {0, 2, 3});
  require_alike(arguments, problem, Row::v_cache, Row::k_cache, {0, 1, 2});
  require_alike(arguments, problem, Row::k, Row::k_cache, {1, 3});
  require_alike(arguments, problem, Row::v, Row::v_cache, {3});
  problem.update_in_place(Row::k_cache);
  problem.update_in_place(Row::v_cache);
}

void describe_sequences(const Arguments& arguments, const Options& options, Problem& problem) {
  fmha_append& p = problem.append;
  p.sequences = p.k.shape[0];
  if (const Array& starts = arguments[Row::seqstart]) {
    if (starts.ndim != 1 || starts.shape[0] < 1) {
      bad_shape(arguments, Row::seqstart, "; expected each sequence's start, then the end");
    }
    if (p.k.shape[0] != 1) {
      bad_shape(arguments, Row::k, "; with seqstart expected a batch of 1, or no batch axis");
    }
    p.sequences = starts.shape[0] - 1;
  } else {
    problem.features |= FMHA_BATCH_MODE;
  }
  if (!arguments.has(Row::page_table) && p.k_cache.shape[0] != p.sequences) {
    bad_shape(arguments, Row::k_cache, "; expected a batch of ", p.sequences,
              ", one entry per sequence, or else a page_table");
  }
  if (!options.at && !arguments.has(Row::at)) {
    fail(ErrorKind::type, "at is None or missing; expected an integer, or one for each sequence");
  }
  p.common_at = options.at.value_or(0);
  for (const int row : {Row::at, Row::seqstart, Row::page_table}) {
    if (arguments.has(row)) problem[row] = by_sequence(arguments, row, p.sequences);
  }
}

void describe_rotation(const Arguments& arguments, const Options& options, fmha_append& p) {
  require_together(arguments, Row::cos, Row::sin);
  const Array &cos = arguments[Row::cos], &positions = arguments[Row::positions];
  if (!cos) {
    if (!positions && !options.interleaved) return;
    fail(ErrorKind::value, positions ? "positions" : "interleaved", " needs rotary=(cos, sin)");
  }
  if (cos.ndim != 2 || cos.shape[0] < 1 || cos.shape[0] > FMHA_MAX_LENGTH ||
      2 * cos.shape[1] > p.k.shape[3]) {
    bad_shape(arguments, Row::cos, "; expected [positions, R / 2], with 1 to ", FMHA_MAX_LENGTH,
              " positions and R at most the head dim, ", p.k.shape[3]);
  }
  if (!same_shape(arguments[Row::sin], cos)) {
    bad_shape(arguments, Row::sin, "; expected ", shape_text(cos), ", as cos has");
  }
  p.cos = to_tensor(cos, trailing_axes(2, 2));
  p.sin = to_tensor(arguments[Row::sin], trailing_axes(2, 2));
  p.interleaved = options.interleaved;
  if (!positions) return;
  p.positions = to_tensor(positions, trailing_axes(positions.ndim, 2));
  int64_t* const shape = p.positions.shape;
  if (shape[0] == 1) shape[0] = p.k.shape[0];
  if (positions.ndim < 1 || positions.ndim > 2 || shape[0] != p.k.shape[0] ||
      shape[1] != p.k.shape[2]) {
    bad_shape(arguments, Row::positions, "; expected (", p.k.shape[0], ", ", p.k.shape[2], ") or (",
              p.k.shape[2], ",): one for each new token");
  }
}

// Returns the scale, if that is a number, or 1.
float describe_cache_scale(const Arguments& arguments, int row, std::optional<double> number,
                           int cache, Problem& problem) {
  const Options& options = arguments.options<Options>();
  const double common =
      attention::describe_scale(arguments, row, number, cache, options.layout, problem);
  if (!options.write_scales || !arguments.has(cache)) return common;
  if (!is_eight_bit(problem[cache].dtype)) {
    fail(ErrorKind::value, "write_scales needs an 8-bit cache, and ", arguments.name(cache), " is ",
         dtype_name(problem[cache].dtype));
  }
  bool has_every_entry = arguments.has(row);
  for (int axis = 0; axis < 3 && !is_empty(problem[cache]); ++axis) {
    has_every_entry &= problem[row].stride[axis] != 0 || problem[row].shape[axis] == 1;
  }
  if (!has_every_entry) {
    fail(ErrorKind::value, "write_scales needs ", arguments.name(row),
         " to be an array with an entry for each token and head of ", arguments.name(cache));
  }
  problem.update_in_place(row);
  problem.features |= FMHA_WRITE_SCALES;
  return common;
}

}  // namespace

void describe(const Arguments& arguments, Description& description) {
  const Options& options = arguments.options<Options>();
  Problem& problem = description.problem;
  fmha_append& p = problem.append;
  check_shapes(arguments, Row::k, Row::seqstart, options.layout, [&] {
    describe_arrays(arguments, options.layout, problem);
    describe_sequences(arguments, options, problem);
  });
  describe_rotation(arguments, options, p);
  p.common_k_scale =
      describe_cache_scale(arguments, Row::k_scale, options.k_scale, Row::k_cache, problem);
  p.common_v_scale =
      describe_cache_scale(arguments, Row::v_scale, options.v_scale, Row::v_cache, problem);
  if (const Array& q = arguments[Row::q]) {
    description.add_result(Row::rotated, output_like(q, options.layout, p.q.shape[3], q.dtype));
  }
}

}  // namespace fmha::append
