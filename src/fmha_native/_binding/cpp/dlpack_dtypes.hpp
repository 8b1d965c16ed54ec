// Between our dtypes and DLPack's, by the table of dtypes.
#pragma once

#include "dlpack_abi.hpp"
#include "fmha/dtype.hpp"

namespace dlpack {

inline void set_dtype(Tensor& tensor, fmha_dtype dtype) {
#define FMHA_ROW(id, name, bytes, kind, its_code) \
  if (dtype == FMHA_##id) tensor.code = its_code;
  FMHA_DTYPES(FMHA_ROW)
#undef FMHA_ROW
  tensor.bits = 8 * fmha::element_size(dtype);
  tensor.lanes = 1;
}

// FMHA_ABSENT for one that we do not have.
inline fmha_dtype dtype_of(const Tensor& tensor) {
#define FMHA_ROW(id, name, bytes, kind, its_code) \
  if (tensor.code == its_code && tensor.bits == 8 * bytes && tensor.lanes == 1) return FMHA_##id;
  FMHA_DTYPES(FMHA_ROW)
#undef FMHA_ROW
  return FMHA_ABSENT;
}

}  // namespace dlpack
