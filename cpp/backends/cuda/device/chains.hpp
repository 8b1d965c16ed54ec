#pragma once

#include "fmha/dtype.hpp"

namespace fmha::cuda {

// The terms that one accumulator takes before its loss nears the rounding of a result of this type.
constexpr int chain_terms(fmha_dtype result) {
  return result == FMHA_BFLOAT16 ? 1 << 17 : result == FMHA_FLOAT16 ? 1 << 14 : 1 << 11;
}

}  // namespace fmha::cuda
