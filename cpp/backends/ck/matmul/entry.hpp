// CK's GEMM kernel needs nothing done before it.
#pragma once

#include "matmul/config.hpp"

namespace fmha::ck::matmul {

template <typename Config>
__device__ __forceinline__ void enter(const typename Config::Argument& argument) {
  typename Config::Kernel{}(argument);
}

}  // namespace fmha::ck::matmul
