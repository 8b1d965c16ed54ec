/* Matmul's operands and problem. Part of the plug-in ABI. */
#ifndef FMHA_OPS_MATMUL_H
#define FMHA_OPS_MATMUL_H

#include "fmha/tensor.h"

/* out = a b. There is at least one row and one column; the depth may be 0. */
/* clang-format off */
#define FMHA_MATMUL_OPERANDS(X)                                                      \
  X(a,   input,  (row, depth),    only(FMHA_FLOAT16, FMHA_BFLOAT16, FMHA_FLOAT32))   \
  X(b,   input,  (depth, column), only(FMHA_FLOAT16, FMHA_BFLOAT16, FMHA_FLOAT32))   \
  X(out, result, (row, column),   only(FMHA_FLOAT16, FMHA_BFLOAT16, FMHA_FLOAT32))
/* clang-format on */

typedef struct fmha_matmul {
  FMHA_MATMUL_OPERANDS(FMHA_TENSOR_FIELD)
} fmha_matmul;

typedef struct fmha_matmul_dtypes {
  FMHA_MATMUL_OPERANDS(FMHA_DTYPES_FIELD)
} fmha_matmul_dtypes;

#endif
