// Making tensors, and parts of them.
#pragma once

#include <algorithm>

#include "arguments.hpp"

namespace fmha {

// For each of a tensor's four axes, the array's axis that supplies it. A negative one is absent.
struct AxisMap {
  int from[4];
};

// The array's last `rank` axes, of which it may lack the first few.
constexpr AxisMap trailing_axes(int ndim, int rank) {
  AxisMap map{{-1, -1, -1, -1}};
  for (int axis = 0; axis < rank; ++axis) map.from[axis] = ndim - rank + axis;
  return map;
}

inline fmha_tensor to_tensor(const Array& array, AxisMap map) {
  const int shift = std::countr_zero(unsigned(element_size(array.dtype)));
  const auto size = [&](int axis) { return axis < 0 ? 1 : array.shape[axis]; };
  const auto stride = [&](int axis) { return axis < 0 ? 0 : array.stride[axis] >> shift; };
  const auto [a, b, c, d] = map.from;
  return {array.data,
          {size(a), size(b), size(c), size(d)},
          {stride(a), stride(b), stride(c), stride(d)},
          array.dtype,
          array.place.is_gpu()};
}

inline bool is_empty(const fmha_tensor& t) {
  return !(t.shape[0] && t.shape[1] && t.shape[2] && t.shape[3]);
}

inline bool on_host(const fmha_tensor& t) { return present(t) && !t.on_gpu; }

// Whether `part` is a view of the first elements in each row of `whole`.
inline bool is_start_of_rows(const fmha_tensor& part, const fmha_tensor& whole) {
  return part.data == whole.data && part.on_gpu == whole.on_gpu && part.dtype == whole.dtype &&
         std::equal(part.shape, part.shape + 3, whole.shape) && part.shape[3] <= whole.shape[3] &&
         std::equal(part.stride, part.stride + 4, whole.stride);
}

// Positions [first, first + count) of one axis.
inline fmha_tensor narrow(fmha_tensor tensor, int axis, int64_t first, int64_t count) {
  const int64_t offset = count ? first * tensor.stride[axis] * element_size(tensor.dtype) : 0;
  tensor.data = static_cast<char*>(tensor.data) + offset;
  tensor.shape[axis] = count;
  if (count == 1) tensor.stride[axis] = 0;
  return tensor;
}

// The bytes of its elements, counting those that are broadcast once.
inline int64_t distinct_bytes(const fmha_tensor& tensor) {
  if (!present(tensor)) return 0;
  int64_t bytes = element_size(tensor.dtype);
  for (int axis = 0; axis < 4; ++axis) {
    if (tensor.stride[axis] != 0 || tensor.shape[axis] == 0) bytes *= tensor.shape[axis];
  }
  return bytes;
}

}  // namespace fmha
