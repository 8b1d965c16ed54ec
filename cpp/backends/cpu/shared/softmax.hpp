// From scores to weights, and from a row's sum of weights to its LSE.
#pragma once

#include "shared/pack.hpp"
#include "shared/scoring.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// A row's running maximum before it has seen a key. Being finite, it never meets -inf - -inf.
constexpr Real kNoMaximum = -kLargest;

class Softmax {
 public:
  explicit Softmax(const Scoring& scoring)
      : unit_(scoring.unit), to_exponent_(Real(unit_ * kLog2e)) {}

  // Subtracting first makes the largest weight exactly 1, however large the scores.
  template <int lowered_bits = 0>
  FMHA_INLINE Vec exponent(Vec score, Vec maximum) const {
    if constexpr (lowered_bits)
      return fma(score - maximum, splat(to_exponent_), splat(-lowered_bits));
    return (score - maximum) * to_exponent_;
  }
  FMHA_INLINE Vec weight(Vec score, Vec maximum) const { return exp2(exponent(score, maximum)); }
  // The score whose weight is 1, where that of `maximum` has been lowered by some bits.
  FMHA_INLINE Vec raised(Vec maximum, int bits) const {
    return bits ? maximum + bits / to_exponent_ : maximum;
  }

  // Replaces each score - maximum by its weight.
  template <const auto& polynomial, int n>
  FMHA_INLINE void weigh_gaps(Vec (&gaps)[n]) const {
    exp2<polynomial>(gaps, to_exponent_);
  }

  double logit(Real score) const { return score * unit_; }

  // Turns the scores of a row whose LSE is known into probabilities: weight(score, base) * factor.
  template <class T>
  struct Level {
    T base, factor;
    T ceiling;  // score - base for a probability of 1, which the rounding of a huge LSE can pass
  };
  FMHA_INLINE Level<Real> level_of(double lse) const {
    // Among many keys the LSE is far above every score, and a difference from it would lose bits.
    constexpr double kReach = 16;
    const double below = lse - lesser(greater(lse, 0.0), kReach);
    const Real base = lesser(greater(Real(below / unit_), -kLargest), kLargest);
    const double rest = lesser(2 * kReach, greater(-2 * kReach, logit(base) - lse));
    return {base, Real(__builtin_exp(rest)), Real(-rest / unit_)};
  }

 private:
  double unit_;
  Real to_exponent_;
};

// Stores the weights of some rows of a panel's scores as operands, and adds them to `sum`.
template <int lowered_bits, int vectors>
FMHA_INLINE void exponentiate(Softmax softmax, const Real* from, Real* to, int keys,
                              const Vec (&maximum)[vectors], Vec (&sum)[vectors]) {
  for (const Real* end = from + keys * kPanel; from < end; from += 2 * kPanel) {
    Vec weights[2 * vectors];
    FMHA_UNROLL for (int i = 0; i < 2 * vectors; ++i) {
      const Vec score = load(from + i % 2 * kPanel + i / 2 * kLanes);
      weights[i] = softmax.exponent<lowered_bits>(score, maximum[i / 2]);
    }
    exp2<kExp2OfWeights>(weights);
    FMHA_UNROLL for (int v = 0; v < vectors; ++v) {
      sum[v] += weights[2 * v] + weights[2 * v + 1];
      store_operands(to + v * kLanes, weights[2 * v], weights[2 * v + 1]);
    }
    to += 2 / kPerOperand * kPanel;
  }
}

// The denominator of one row's softmax, as total * exp(top).
class Denominator {
 public:
  // `sum` is that of the keys' weights under `maximum`.
  Denominator(const Softmax& softmax, Real maximum, Real sum)
      : top_(sum == 0 ? -kInfinity : softmax.logit(maximum)), total_(sum), has_keys_(sum != 0) {}

  // Adds the same to the logit of every key.
  void shift_keys(double shift) {
    if (has_keys_) top_ += shift;
  }

  void add_sink(double sink) {
    if (sink > top_) {
      const double lowering = __builtin_exp(top_ - sink);
      share_ *= lowering;
      total_ = total_ * lowering + 1;
      top_ = sink;
    } else if (sink != -kInfinity) {
      total_ += __builtin_exp(sink - top_);
    }
  }

  Real lse() const { return saturate(total_ == 0 ? -kInfinity : top_ + __builtin_log(total_)); }
  // Turns those weights into probabilities.
  Real factor() const { return has_keys_ ? Real(share_ / total_) : 0; }

 private:
  double top_, total_, share_ = 1;
  bool has_keys_;
};

FMHA_INLINE double sink_of(const AttentionJob& job, const Task& task, Row row) {
  return load_float(job.a.sinks, offset_of(job.a.sinks, head_of(job, task, row)));
}

}  // namespace fmha::cpu::FMHA_VARIANT
