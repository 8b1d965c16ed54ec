/* Attention's operands and problem. Part of the plug-in ABI. */
#ifndef FMHA_OPS_ATTENTION_H
#define FMHA_OPS_ATTENTION_H

#include "fmha/tensor.h"

/* q, k, v and out have these axes whatever the caller's layout. A packed array has a batch of 1,
 * and a page pool has pages for its batch. `out` has at least one element. `seed` is present only
 * on a GPU; see dropout.hpp. A row of `key_ranges` is a start, a stop, the next start and so on.
 * A scale is shaped as its 8-bit array, with one channel. */
/* clang-format off */
#define FMHA_ATTENTION_ARGUMENTS(X)                                                                \
  X(q,            input,  (batch, head, token, channel),                kFloats | kFp8)            \
  X(k,            input,  (kv_batch, kv_head, kv_token, channel),       kCacheDtypes)              \
  X(v,            input,  (kv_batch, kv_head, kv_token, value_channel), kCacheDtypes)              \
  X(q_scale,      term,   (batch, head, token),          kScaleDtypes, .may_be_a_number = true)    \
  X(k_scale,      term,   (kv_batch, kv_head, kv_token), kScaleDtypes, .may_be_a_number = true)    \
  X(v_scale,      term,   (kv_batch, kv_head, kv_token), kScaleDtypes, .may_be_a_number = true)    \
  X(mask,         term,   (sequence, head, row, key), kMaskDtypes, .feature = FMHA_MASK,           \
    .advice = ": write mask > 0, or pass an additive mask as bias=")                               \
  X(bias,         term,   (sequence, head, row, key), kFloats,     .feature = FMHA_BIAS,           \
    .advice = " (to hide keys, pass it as mask=)")                                                 \
  X(alibi_slopes, term,   (sequence, head), kFloats, .feature = FMHA_ALIBI, .takes_integers = true)\
  X(sinks,        term,   (head),           kFloats, .feature = FMHA_SINKS, .takes_integers = true)\
  X(q_eff_lens,   index,  (sequence),       kIntegers, .feature = FMHA_EFF_LENS)                   \
  X(kv_eff_lens,  index,  (sequence),       kIntegers, .feature = FMHA_EFF_LENS)                   \
  X(seqstart_q,   index,  (boundary),       kIntegers, .feature = FMHA_GROUP_MODE)                 \
  X(seqstart_k,   index,  (boundary),       kIntegers)                                             \
  X(page_table,   index,  (sequence, page), kIntegers, .feature = FMHA_PAGED)                      \
  X(q_offset,     index,  (sequence),       kIntegers, .feature = FMHA_Q_OFFSET,                   \
    .may_be_a_number = true)                                                                       \
  X(key_ranges,   index,  (sequence, head, row, bound), kIntegers, .feature = FMHA_KEY_RANGES,     \
    .holds_pairs = true)                                                                           \
  X(seed,         term,   (pair), only(FMHA_INT64, FMHA_UINT64), .may_be_a_number = true)

#define FMHA_ATTENTION_OPERANDS(X)                                                                 \
  FMHA_ATTENTION_ARGUMENTS(X)                                                                      \
  X(out, result, (batch, head, token, value_channel), kFloats)                                     \
  X(lse, result, (batch, head, token), only(FMHA_FLOAT32, FMHA_FLOAT64), .feature = FMHA_LSE)
/* clang-format on */

/* A window side that hides nothing. */
#define FMHA_UNBOUNDED (INT64_C(1) << 30)
#define FMHA_MAX_KEY_RANGES 16

/* The rows and keys that one entry of an array stands for. */
typedef struct fmha_block {
  int32_t rows, keys;
} fmha_block;

typedef struct fmha_attention {
  int64_t sequences; /* may be 0 in group mode, where `out` must still be zeroed */
  /* Exact for host-held lengths, otherwise upper bounds. Never past the mask's or bias's size. */
  int64_t max_q_len, max_kv_len;

  double scale;       /* with q's and k's, where those are numbers */
  double value_scale; /* v's, where that is a number, and otherwise 1 */
  double softcap;     /* 0 when off */
  /* Key j is visible if p - window_left <= j <= p + window_right. `causal` arrives as a right
   * side of 0, and a side too wide to hide any key of these shapes as FMHA_UNBOUNDED. With
   * FMHA_BATCH_INVARIANT, the shapes play no part in that. */
  int64_t window_left, window_right;
  /* Row i has p = i + q_offset[sequence] if that is present, p = i + offset if `top_left`, and
   * otherwise p = i + kv_len - q_len. `offset` is 0 without FMHA_Q_OFFSET. */
  int64_t offset;
  int32_t top_left;
  /* v is a view of k's first channels. */
  int32_t v_is_in_k;
  /* 1 by 1 without FMHA_MASK_BLOCK. The mask's last two axes count these. */
  fmha_block mask_block;

  /* Kernels read these through dropout_of. */
  int32_t dropout_threshold;
  uint64_t dropout_seed, dropout_offset;

  FMHA_ATTENTION_OPERANDS(FMHA_TENSOR_FIELD)
} fmha_attention;

typedef struct fmha_attention_dtypes {
  FMHA_ATTENTION_OPERANDS(FMHA_DTYPES_FIELD)
} fmha_attention_dtypes;

#endif
