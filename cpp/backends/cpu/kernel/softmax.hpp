// From dot products to weights, and from a row's running sums to its result.
#pragma once

#include "functions.hpp"
#include "rows.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// A row's running maximum before it has seen a key. Being finite, it never meets -inf - -inf.
constexpr Real kNoMaximum = -kLargest;

class Scoring {
 public:
  explicit Scoring(const fmha_attention& a)
      : biased(present(a.bias)),
        sloped(present(a.alibi_slopes)),
        capped(a.softcap > 0),
        adjusts(biased || sloped || capped || !(a.scale > 1e-20 && a.scale < 1e20)),
        scale_(saturate(a.scale)),
        cap_(saturate(a.softcap)),
        inverse_cap_(capped ? lesser(saturate(1 / a.softcap), kLargest) : 0),
        unit_(adjusts ? 1 : a.scale),
        to_exponent_(Real(unit_ * kLog2e)) {}

  const bool biased, sloped, capped;
  // When false, dot products serve as scores, and the scale is folded into the exponent.
  const bool adjusts;

  FMHA_INLINE Vec adjust(Vec dot, Vec bias, Vec slope, Words distance) const {
    Vec score = dot * scale_;
    if (capped) score = soft_cap(score, cap_, inverse_cap_);
    score += bias;
    if (sloped) score = fma(-slope, abs(__builtin_convertvector(distance, Vec)), score);
    score = min(splat(kLargest), max(splat(-kLargest), score));
    return bias == -kInfinity ? bias : score;
  }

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

  double logit(Real score) const { return score * unit_; }

 private:
  Real scale_, cap_, inverse_cap_;
  double unit_;
  Real to_exponent_;
};

FMHA_INLINE Real slope_of(const AttentionJob& job, const Task& task, Row row) {
  const fmha_tensor& slopes = job.a.alibi_slopes;
  return saturate(
      load_float(slopes, offset_of(slopes, task.sequence.index, head_of(job, task, row))));
}

// Where a task's rows go: to the output, or to be merged with those of other keys.
class Results {
 public:
  Results(const AttentionJob& job, const Task& task, const Scoring& scoring)
      : format(task.partial ? RowFormat{kRealDtype, int(job.a.out.shape[3]), 1}
                            : format_of(job.a.out)),
        job_(job),
        task_(task),
        scoring_(scoring),
        out_(query_rows(job.a.out, job, task)) {}

  const RowFormat format;

  char* values(int number, Row row) const {
    return task_.partial ? partial(number) + kPartialValuesOffset : out_[row];
  }

  // Records a row's maximum and sum, and returns the factor for its accumulator.
  FMHA_INLINE Real close(int number, Row row, Real maximum, Real sum) const {
    if (task_.partial) {
      store(partial(number), maximum);
      store(partial(number) + sizeof(Real), sum);
      return 1;
    }
    if (present(job_.a.sinks) || present(job_.a.lse)) return close_with_logits(row, maximum, sum);
    return inverse(sum);
  }

  // The same for one vector of rows, of which `count` are real.
  FMHA_INLINE Vec close(int number, const Row* rows, int count, Vec maximum, Vec sum) const {
    if (!task_.partial && !present(job_.a.sinks) && !present(job_.a.lse)) return inverse(sum);
    Real factors[kLanes] = {};
    for (int i = 0; i < count; ++i) factors[i] = close(number + i, rows[i], maximum[i], sum[i]);
    return load(factors);
  }

 private:
  template <class T>
  FMHA_INLINE static T inverse(T sum) {
    return sum == 0 ? T{} : 1 / sum;
  }

  char* partial(int number) const { return task_.partial + number * partial_row_bytes(job_.a); }

  FMHA_NOINLINE Real close_with_logits(Row row, Real maximum, Real sum) const {
    const fmha_attention& a = job_.a;
    double top = sum == 0 ? -kInfinity : scoring_.logit(maximum), total = sum, share = 1;
    if (present(a.sinks)) {
      const double sink = load_float(a.sinks, offset_of(a.sinks, head_of(job_, task_, row)));
      if (sink > top) {
        share = __builtin_exp(top - sink);
        total = total * share + 1;
        top = sink;
      } else if (sink != -kInfinity) {
        total += __builtin_exp(sink - top);
      }
    }
    if (present(a.lse)) {
      const double lse = total == 0 ? -kInfinity : top + __builtin_log(total);
      store(query_rows(a.lse, job_, task_)[row], saturate(lse));
    }
    return sum == 0 ? 0 : Real(share / total);
  }

  const AttentionJob& job_;
  const Task& task_;
  const Scoring& scoring_;
  const RowAddresses out_;
};

inline void merge(const AttentionJob& job, const Task& first_split, int64_t splits) {
  Task task = first_split;
  task.partial = nullptr;
  const Scoring scoring(job.a);
  const Results results(job, task, scoring);
  const int64_t row_bytes = partial_row_bytes(job.a), split_bytes = task.rows * row_bytes;
  const int channels = results.format.padded();
  Row rows[kRowQuantum];
  list_rows(job, task, task.rows, rows);
  for (int i = 0; i < task.rows; ++i) {
    const char* const first = first_split.partial + i * row_bytes;
    Real maximum = kNoMaximum, sum = 0, values[FMHA_MAX_HEAD_DIM];
    for (int64_t split = 0; split < splits; ++split) {
      maximum = greater(load<Real>(first + split * split_bytes), maximum);
    }
    std::memset(values, 0, channels * sizeof(Real));
    for (int64_t split = 0; split < splits; ++split) {
      const auto* part = reinterpret_cast<const Real*>(first + split * split_bytes);
      const Vec weight = scoring.weight(splat(part[0]), splat(maximum));
      sum += weight[0] * part[1];
      part += kPartialValuesOffset / sizeof(Real);
      for (int j = 0; j < channels; j += kLanes) {
        store(values + j, fma(load(part + j), weight, load(values + j)));
      }
    }
    write_row(results.format, results.values(i, rows[i]), values,
              results.close(i, rows[i], maximum, sum));
  }
}

}  // namespace fmha::cpu::FMHA_VARIANT
