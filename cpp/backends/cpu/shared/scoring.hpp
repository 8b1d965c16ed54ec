// From dot products to scores: the scale, the soft cap, the bias and ALiBi.
#pragma once

#include "shared/rows.hpp"
#include "simd/functions.hpp"

namespace fmha::cpu::FMHA_VARIANT {

class Scoring {
 public:
  explicit Scoring(const fmha_attention& a)
      : biased(present(a.bias)),
        sloped(present(a.alibi_slopes)),
        capped(a.softcap > 0),
        adjusts(biased || sloped || capped || !(a.scale > 1e-20 && a.scale < 1e20)),
        unit(adjusts ? 1 : a.scale),
        scale_(saturate(a.scale)),
        cap_(saturate(a.softcap)),
        inverse_cap_(capped ? lesser(saturate(1 / a.softcap), kLargest) : 0) {}

  const bool biased, sloped, capped;
  // When false, dot products serve as scores, and the softmax folds the scale into its exponent.
  const bool adjusts;
  const double unit;  // the logit for a score of 1

  FMHA_INLINE Vec adjust(Vec dot, Vec bias, Vec slope, Words distance) const {
    Vec score = dot * scale_;
    if (capped) score = soft_cap(score, cap_, inverse_cap_);
    score += bias;
    if (sloped) score = fma(-slope, abs(__builtin_convertvector(distance, Vec)), score);
    score = min(splat(kLargest), max(splat(-kLargest), score));
    return bias == -kInfinity ? bias : score;
  }

 private:
  Real scale_, cap_, inverse_cap_;
};

FMHA_INLINE Real slope_of(const AttentionJob& job, const Task& task, Row row) {
  const fmha_tensor& slopes = job.a.alibi_slopes;
  return saturate(
      load_float(slopes, offset_of(slopes, task.sequence.index, head_of(job, task, row))));
}

// Rows far outside the keys would lose their scores in the rounding of ALiBi's term. So it measures
// from the nearest diagonal that keeps every row on its side of every key.
FMHA_INLINE int64_t alibi_diagonal(const Sequence& sequence) {
  return clamp_to(sequence.diagonal, 1 - sequence.q.length, sequence.k.length - 1);
}

FMHA_INLINE Word alibi_distance(const Task& task, Row row, int64_t key) {
  return Word(row.index + alibi_diagonal(task.sequence) - key);
}

// What that leaves out of all of a row's scores alike, which only its LSE and its sink can tell.
FMHA_INLINE double alibi_remainder(const AttentionJob& job, const Task& task, Row row) {
  const int64_t rest = task.sequence.diagonal - alibi_diagonal(task.sequence);
  return rest == 0 ? 0 : -double(slope_of(job, task, row)) * double(greater(rest, -rest));
}

}  // namespace fmha::cpu::FMHA_VARIANT
