// Making tensors, and parts of them.
#pragma once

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
  fmha_tensor tensor{array.data, {1, 1, 1, 1}, {}, array.dtype, array.place.is_gpu()};
  const int shift = std::countr_zero(unsigned(element_size(array.dtype)));
  for (int axis = 0; axis < 4; ++axis) {
    if (map.from[axis] < 0) continue;
    tensor.shape[axis] = array.shape[map.from[axis]];
    tensor.stride[axis] = array.stride[map.from[axis]] >> shift;
  }
  return tensor;
}

inline bool is_empty(const fmha_tensor& t) {
  return !(t.shape[0] && t.shape[1] && t.shape[2] && t.shape[3]);
}

inline bool on_host(const fmha_tensor& t) { return present(t) && !t.on_gpu; }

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
  int64_t bytes = element_size(tensor.dtype);
  for (int axis = 0; axis < 4; ++axis) {
    if (tensor.stride[axis] != 0 || tensor.shape[axis] == 0) bytes *= tensor.shape[axis];
  }
  return bytes;
}

}  // namespace fmha
