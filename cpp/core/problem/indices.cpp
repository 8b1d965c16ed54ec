#include "indices.hpp"

namespace fmha {

int64_t distinct_sequences(const Arguments& arguments, int64_t sequences) {
  for (const int row : arguments.numbers(arguments.signature->indices)) {
    if (arguments[row].stride[0]) return sequences;
  }
  return std::min<int64_t>(sequences, 1);
}

void bind_indices(const Arguments& arguments, int row, Checked& checked,
                  Interruption& interruption) {
  const Array& array = arguments[row];
  if (array.place.is_gpu() && !is_among(array.dtype, kIndexDtypes)) {
    fail(ErrorKind::type, arguments.name(row), " is ", dtype_name(array.dtype), "; expected ",
         dtypes_text(kIndexDtypes), " on a GPU");
  }
  require_dtype(arguments, row);
  fmha_tensor& tensor = checked.problem[row];
  tensor = to_tensor(array, trailing_axes(array.ndim, array.ndim));
  if (tensor.on_gpu || tensor.dtype == FMHA_INT32) return;
  const auto distinct = [&](int axis) {
    return tensor.stride[axis] ? tensor.shape[axis] : std::min<int64_t>(tensor.shape[axis], 1);
  };
  const int64_t lines = distinct(0), columns = distinct(1);
  std::vector<int32_t>& narrowed = checked.converted_indices.emplace_front();
  narrowed.reserve(lines * columns);
  Progress progress{interruption};
  for (int64_t line = 0; line < lines; ++line) {
    for (int64_t column = 0; column < columns; ++column) {
      // Saturates: the operation refuses such a value unless it is never read.
      narrowed.push_back(clamp_to(entry(array, line, column), INT32_MIN, INT32_MAX));
      progress.step();
    }
  }
  tensor.data = narrowed.data();
  tensor.dtype = FMHA_INT32;
  tensor.stride[0] = lines > 1 ? columns : 0;
  tensor.stride[1] = columns > 1;
}

}  // namespace fmha
