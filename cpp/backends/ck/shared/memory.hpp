// GPU memory that lasts for one call.
#pragma once

#include <algorithm>
#include <array>

#include "fmha/operands.hpp"
#include "fmha/plugin.h"

namespace fmha::ck {

using Shape = std::array<int64_t, 4>;

// An uninitialised float32 array in C order. Its `data` is null if there is no room.
inline fmha_tensor scratch_floats(const Shape& shape, fmha_call* call) {
  fmha_tensor t{.data = nullptr, .shape{}, .stride{}, .dtype = FMHA_FLOAT32, .on_gpu = 1};
  int64_t elements = 1;
  for (int axis = 3; axis >= 0; --axis) {
    t.shape[axis] = shape[axis];
    t.stride[axis] = shape[axis] > 1 ? elements : 0;
    elements *= shape[axis];
  }
  t.data = call->scratch(call, sizeof(float) * elements);
  return t;
}

// Brings every term and index array of a problem to the GPU. False if there is no room.
template <typename Problem>
bool upload_terms(Problem& problem, fmha_call* call) {
  const auto tensors = tensors_of(problem);
  for (size_t slot = 0; slot < tensors.size(); ++slot) {
    const bool empty = std::ranges::min(tensors[slot].shape) == 0;
    if (Table<Problem>::operands[slot].is_staged() || empty) continue;
    if (!call->upload_tensor(call, &tensors[slot])) return false;
  }
  return true;
}

}  // namespace fmha::ck
