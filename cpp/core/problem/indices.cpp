#include "indices.hpp"

#include "results.hpp"

namespace fmha {
namespace {

// Whether one stride leads from the end of each pair to the start of the next.
bool pairs_follow_on(const Array& array) {
  const int64_t between = array.ndim > 1 ? array.stride[array.ndim - 2] : 0;
  return between == 0 || between == 2 * array.stride[array.ndim - 1];
}

// With the last two axes as one. A pair that is broadcast counts once.
Array pairs_joined(Array array) {
  if (array.ndim == 1) return array;
  const int last = --array.ndim - 1;
  array.shape[last] = array.stride[last] ? 2 * array.shape[last] : 2;
  array.stride[last] = array.stride[last + 1];
  return array;
}

void append_entries(const Array& array, int axis, const char* first, std::vector<int32_t>& to,
                    Progress& progress) {
  for (int64_t i = 0; i < array.shape[axis]; ++i, first += array.stride[axis]) {
    if (axis + 1 < std::min(array.ndim, max_rank)) {
      append_entries(array, axis + 1, first, to, progress);
    } else {
      // Saturates: the operation refuses such a value unless that changes nothing.
      to.push_back(clamp_to(load_integer(array.dtype, first), INT32_MIN, INT32_MAX));
      progress.step();
    }
  }
}

// An int32 copy in C order. Of the first `rank` axes, those that are broadcast stay so.
Array narrowed(Array array, int rank, Checked& checked, Interruption& interruption) {
  int64_t count = 1;
  for (int axis = 0; axis < rank; ++axis) {
    if (array.stride[axis] == 0) array.shape[axis] = std::min<int64_t>(array.shape[axis], 1);
  }
  Array copy = fresh_array("an index array", array.shape, array.ndim, FMHA_INT32, array.place);
  for (int axis = 0; axis < array.ndim; ++axis) count *= array.shape[axis];
  std::vector<int32_t>& values = checked.converted_indices.emplace_front();
  values.reserve(count);
  Progress progress{interruption};
  if (count) append_entries(array, 0, static_cast<const char*>(array.data), values, progress);
  copy.data = values.data();
  return copy;
}

Array with_an_axis(Array array) {
  if (array.ndim == 0) array.ndim = 1, array.shape[0] = 1, array.stride[0] = 0;
  return array;
}

void point_at(fmha_tensor& tensor, const Array& array, const Operand& operand) {
  const fmha_tensor described = tensor;
  tensor = to_tensor(array, trailing_axes(array.ndim, operand.rank()));
  std::copy_n(described.shape, operand.rank() - operand.holds_pairs, tensor.shape);
}

}  // namespace

fmha_tensor by_sequence(const Arguments& arguments, int row, int64_t sequences) {
  const Array& array = arguments[row];
  const Operand& operand = arguments.signature->operands[row];
  const bool is_starts = operand.axes[0] == Axis::boundary;
  const int ndim = operand.rank();
  const int64_t length = sequences + is_starts;
  if (array.ndim == 0 && ndim == 1 && !is_starts) {
    fmha_tensor shared = to_tensor(array, trailing_axes(0, 1));
    shared.shape[0] = sequences;
    return shared;
  }
  if (array.ndim != ndim || array.shape[0] != length) {
    bad_shape(arguments, row, "; expected (", length,
              ndim == 2   ? ", pages): one row per sequence"
              : is_starts ? ",): as long as seqstart_q"
                          : ",): one entry per sequence, or an integer for all");
  }
  if (array.shape[ndim - 1] > FMHA_MAX_LENGTH) {
    bad_shape(arguments, row, "; expected no axis longer than ", FMHA_MAX_LENGTH);
  }
  return to_tensor(array, trailing_axes(ndim, ndim));
}

int64_t checked_start(const Arguments& arguments, int row, int64_t index, int64_t least,
                      int64_t tokens, const char* tokens_meaning) {
  const int64_t value = entry(arguments[row], index);
  if (value >= least && value <= tokens) return value;
  fail(ErrorKind::value, arguments.name(row), "[", index, "] is ", value, "; expected ", least,
       " to ", tokens, ": starts are non-decreasing and do not pass ", tokens_meaning);
}

void require_page(const Array& table, int64_t sequence, int64_t page, int64_t pages) {
  const int64_t value = entry(table, sequence, page);
  if (value >= 0 && value < pages) return;
  fail(ErrorKind::value, "page_table[", sequence, ", ", page, "] is ", value, "; expected 0 to ",
       pages - 1, ", one of the pages of k and v");
}

int64_t distinct_sequences(const Arguments& arguments, int64_t sequences) {
  for (const int row : arguments.numbers(arguments.signature->indices)) {
    if (arguments[row].ndim && arguments[row].stride[0]) return sequences;
  }
  return std::min<int64_t>(sequences, 1);
}

void bind_indices(const Arguments& arguments, int row, Checked& checked,
                  Interruption& interruption) {
  const Array array = with_an_axis(arguments[row]);
  const Operand& operand = arguments.signature->operands[row];
  if (array.place.is_gpu() && !is_among(array.dtype, kIndexDtypes)) {
    fail(ErrorKind::type, arguments.name(row), " is ", dtype_name(array.dtype), "; expected ",
         dtypes_text(kIndexDtypes), " on a GPU");
  }
  require_dtype(arguments, row);
  const bool is_in_order = !operand.holds_pairs || pairs_follow_on(array);
  if (array.place.is_gpu() && !is_in_order) {
    fail(ErrorKind::value, arguments.name(row), " is on a GPU and has strides ",
         shape_text(array.stride, array.ndim), "; expected its last two axes to be contiguous");
  }
  const auto use = [&](const Array& usable) {
    if (operand.holds_pairs) return point_at(checked.problem[row], pairs_joined(usable), operand);
    point_at(checked.problem[row], usable, operand);
  };
  if (array.place.is_gpu() || (array.dtype == FMHA_INT32 && is_in_order)) return use(array);
  use(narrowed(array, array.ndim - operand.holds_pairs, checked, interruption));
}

}  // namespace fmha
