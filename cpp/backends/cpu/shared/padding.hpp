// Zeros for the parts of a result that no task computes.
#pragma once

#include <cstring>

#include "fmha/tensor.hpp"

namespace fmha::cpu {

inline void zero_row(const fmha_tensor& t, int64_t batch, int64_t head, int64_t position) {
  const int64_t size = element_size(t.dtype), channels = t.shape[3];
  char* row = static_cast<char*>(t.data) + offset_of(t, batch, head, position) * size;
  if (t.stride[3] == 1) {
    std::memset(row, 0, channels * size);
  } else {
    for (int64_t i = 0; i < channels; ++i) std::memset(row + i * t.stride[3] * size, 0, size);
  }
}

}  // namespace fmha::cpu
