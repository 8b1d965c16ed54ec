/* What a problem needs and a kernel serves. Part of the plug-in ABI.
 *
 * A kernel lists its features by name, so it declines a new one until it has been taught it.
 * Under BATCH_INVARIANT, neither a sequence's bits nor which kernel rates highest may depend on the
 * other sequences, the capacity, paging, or where index arrays are held. */
#ifndef FMHA_FEATURE_H
#define FMHA_FEATURE_H

/* The enumerator, its bit, its name in `Kernel.features`, and its words in a refusal. */
/* clang-format off */
#define FMHA_FEATURES(X)                                                                           \
  X(BATCH_MODE, 0,  "batch",    "batch mode")        /* no seqstart_q */                           \
  X(GROUP_MODE, 1,  "group",    "group mode")                                                      \
  X(EFF_LENS,   2,  "eff_lens", "effective lengths")                                               \
  X(CAUSAL,     3,  "causal",   "causal")            /* window_left unbounded, window_right 0 */   \
  X(WINDOW,     4,  "window",   "window")            /* any other bounded window */                \
  X(MASK,       5,  "mask",     "mask")                                                            \
  X(BIAS,       6,  "bias",     "bias")                                                            \
  X(ALIBI,      7,  "alibi",    "alibi_slopes")                                                    \
  X(SOFTCAP,    8,  "softcap",  "softcap")                                                         \
  X(SINKS,      9,  "sinks",    "sinks")                                                           \
  X(PAGED,      10, "paged",    "page_table")                                                      \
  X(LSE,        11, "lse",      "return_lse")                                                      \
  X(Q_OFFSET,   12, "q_offset", "q_offset")                                                        \
  X(DROPOUT,    13, "dropout",  "dropout")                                                         \
  X(DETERMINISTIC, 14, "deterministic", "deterministic=True") /* where it is a choice */           \
  X(KEY_RANGES, 15, "key_ranges", "key_ranges")                                                    \
  X(NARROW_KV,  16, "narrow_kv",  "k and v that are narrower than q")                              \
  X(WIDE_OUT,   17, "out_dtype",  "out_dtype")       /* float32, for a narrower q */               \
  X(ROTARY,     18, "rotary",     "rotary")                                                        \
  X(WRITE_SCALES, 19, "write_scales", "write_scales")                                              \
  X(BATCH_INVARIANT, 20, "batch_invariant", "batch_invariant")                                     \
  X(MASK_BLOCK, 21, "mask_block", "mask_block")      /* of more than one pair */
/* clang-format on */

#define FMHA_FEATURE_ENUMERATOR(id, bit, ...) FMHA_##id = 1 << bit,
typedef enum fmha_feature { FMHA_FEATURES(FMHA_FEATURE_ENUMERATOR) } fmha_feature;

#endif
