/* Merge's operands and problem. Part of the plug-in ABI. */
#ifndef FMHA_OPS_MERGE_H
#define FMHA_OPS_MERGE_H

#include "fmha/tensor.h"

/* A part is an item of `outs` with its item of `lses`: attention over some of the keys. Each array
 * has its own dtype and strides, and `out` has at least one element. `out` may be the very same
 * view as any parts, so a kernel reads an element of every part before it writes that element. */
/* clang-format off */
#define FMHA_MERGE_OPERANDS(X)                                                                     \
  X(outs, input,  (sequence, head, row, value_channel), kFloats, .is_list = true,                  \
    .may_be_overwritten = true)                                                                    \
  X(lses, input,  (sequence, head, row), only(FMHA_FLOAT32, FMHA_FLOAT64), .is_list = true)        \
  X(out,  result, (sequence, head, row, value_channel), kFloats)                                   \
  X(lse,  result, (sequence, head, row), only(FMHA_FLOAT32, FMHA_FLOAT64))
/* clang-format on */

typedef struct fmha_merge {
  FMHA_MERGE_OPERANDS(FMHA_TENSOR_FIELD)
} fmha_merge;

typedef struct fmha_merge_dtypes {
  FMHA_MERGE_OPERANDS(FMHA_DTYPES_FIELD)
} fmha_merge_dtypes;

#endif
