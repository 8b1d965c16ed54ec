/* The operands and problem of attention's backward pass. Part of the plug-in ABI. */
#ifndef FMHA_OPS_ATTENTION_BACKWARD_H
#define FMHA_OPS_ATTENTION_BACKWARD_H

#include "fmha/ops/attention.h"

/* Any results may be present, and one of them has an element; q or k may have none. Each has its
 * argument's dtype. `dbias` has the shape that the caller's bias had: where it has one element, it
 * is the sum along that axis. It may be longer than any sequence, and is 0 there. */
/* clang-format off */
#define FMHA_GRADIENT_OPERANDS(X)                                                                  \
  X(dout,   input,  (batch, head, token, value_channel), kFloats)                                  \
  X(dlse,   input,  (batch, head, token), only(FMHA_FLOAT32, FMHA_FLOAT64), .is_optional = true)   \
  X(dq,     result, (batch, head, token, channel),                kFloats)                         \
  X(dk,     result, (kv_batch, kv_head, kv_token, channel),       kFloats)                         \
  X(dv,     result, (kv_batch, kv_head, kv_token, value_channel), kFloats)                         \
  X(dbias,  result, (sequence, head, row, key), kFloats)                                           \
  X(dsinks, result, (head),                     kFloats)

#define FMHA_ATTENTION_BACKWARD_OPERANDS(X)                                                        \
  FMHA_ATTENTION_ARGUMENTS(X)                                                                      \
  X(out, input, (batch, head, token, value_channel), kFloats)                                      \
  X(lse, input, (batch, head, token), only(FMHA_FLOAT32, FMHA_FLOAT64))                            \
  FMHA_GRADIENT_OPERANDS(X)
/* clang-format on */

/* It starts with the forward problem, so the union's `attention` is that too. There are no pages.
 * Without FMHA_DETERMINISTIC among the problem's features, the order of sums is free. */
typedef struct fmha_attention_backward {
  fmha_attention forward;
  FMHA_GRADIENT_OPERANDS(FMHA_TENSOR_FIELD)
} fmha_attention_backward;

typedef struct fmha_attention_backward_dtypes {
  FMHA_ATTENTION_BACKWARD_OPERANDS(FMHA_DTYPES_FIELD)
} fmha_attention_backward_dtypes;

#endif
