/* The views that kernels receive. Part of the plug-in ABI. */
#ifndef FMHA_TENSOR_H
#define FMHA_TENSOR_H

#include "fmha/dtype.h"

/* A strided view, aligned to its element. Strides count elements and may be negative. An axis
 * that is broadcast, or has one element, has stride 0. Unused trailing axes have size 1. */
typedef struct fmha_tensor {
  void* data;
  int64_t shape[4];
  int64_t stride[4];
  fmha_dtype dtype; /* FMHA_ABSENT: the argument was not given */
  int32_t on_gpu;   /* the host must not read `data` */
} fmha_tensor;

/* No sequence is longer, so a position plus a window side fits in 32 bits. */
#define FMHA_MAX_LENGTH ((INT64_C(1) << 30) - 1)
#define FMHA_MAX_HEAD_DIM 1024

/* These make an operation's two structures from its table of operands, whose columns
 * operands.hpp explains: the problem, which ends with a tensor for each operand, and the dtypes
 * that a kernel takes in each. */
#define FMHA_TENSOR_FIELD(name, ...) fmha_tensor name;
#define FMHA_DTYPES_FIELD(name, ...) fmha_dtypes name;

#endif
