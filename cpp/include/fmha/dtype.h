/* The table of dtypes. Part of the plug-in ABI. */
#ifndef FMHA_DTYPE_H
#define FMHA_DTYPE_H

#include <stdint.h>

/* The enumerator, NumPy's name, the bytes in an element, the kind, and DLPack's type code. */
/* clang-format off */
#define FMHA_DTYPES(X)                                         \
  X(FLOAT16,  "float16",         2, floating, ieee_float)      \
  X(BFLOAT16, "bfloat16",        2, floating, bfloat)          \
  X(FLOAT32,  "float32",         4, floating, ieee_float)      \
  X(FLOAT64,  "float64",         8, floating, ieee_float)      \
  X(BOOL,     "bool",            1, boolean,  boolean)         \
  X(INT8,     "int8",            1, integer,  signed_int)      \
  X(INT16,    "int16",           2, integer,  signed_int)      \
  X(INT32,    "int32",           4, integer,  signed_int)      \
  X(INT64,    "int64",           8, integer,  signed_int)      \
  X(UINT8,    "uint8",           1, integer,  unsigned_int)    \
  X(UINT16,   "uint16",          2, integer,  unsigned_int)    \
  X(UINT32,   "uint32",          4, integer,  unsigned_int)    \
  X(UINT64,   "uint64",          8, integer,  unsigned_int)    \
  X(E4M3FN,   "float8_e4m3fn",   1, fp8,      float8_e4m3fn)   \
  X(E4M3FNUZ, "float8_e4m3fnuz", 1, fp8,      float8_e4m3fnuz) \
  X(E5M2,     "float8_e5m2",     1, fp8,      float8_e5m2)
/* clang-format on */

#define FMHA_DTYPE_ENUMERATOR(id, ...) FMHA_##id,
typedef enum fmha_dtype {
  FMHA_ABSENT,
  FMHA_DTYPES(FMHA_DTYPE_ENUMERATOR) FMHA_DTYPE_COUNT
} fmha_dtype;

/* A set of dtypes: bit n stands for dtype n. */
typedef uint32_t fmha_dtypes;

#endif
