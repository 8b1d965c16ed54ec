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

  // With a soft cap, its derivative goes to `cap_derivative` unless that is null.
  template <bool only_bias = false>
  FMHA_INLINE Vec adjust(Vec dot, Vec bias, Vec slope, Words distance,
                         Real* cap_derivative = nullptr) const {
    Vec score = dot * scale_;
    if (!only_bias && capped) {
      score = soft_cap(score, cap_, inverse_cap_);
      if (cap_derivative) {
        const Vec tanh = score * inverse_cap_;
        store(cap_derivative, fma(-tanh, tanh, splat(1)));
      }
    }
    score += bias;
    if (!only_bias && sloped) {
      const Vec steps = abs(__builtin_convertvector(distance, Vec));
      score = precise_fma<Addend::is_smaller>(-slope, steps, score);
    }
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

// A row far outside the keys would lose its scores in the rounding of ALiBi's term. So distances
// are taken from the key that is nearest to the row.
FMHA_INLINE int64_t nearest_key(const Task& task, Row row) {
  return clamp_to(position_of(task, row), 0, task.sequence.k.length - 1);
}

// What that leaves out of all the row's scores alike, which only its LSE and its sink can tell.
FMHA_INLINE double alibi_remainder(const AttentionJob& job, const Task& task, Row row) {
  const int64_t rest = position_of(task, row) - nearest_key(task, row);
  return rest == 0 ? 0 : -double(slope_of(job, task, row)) * double(greater(rest, -rest));
}

}  // namespace fmha::cpu::FMHA_VARIANT
