// From products to logits: scale, softcap, bias and ALiBi.
#pragma once

#include "device/alibi.cuh"
#include "device/places.cuh"
#include "device/precision.cuh"
#include "device/problem.hpp"

namespace fmha::cuda {

// What the options need to know of one query row. A thread's two rows may differ in head.
template <class Real>
struct RowOptions {
  int nearest_key;
  Real slope;
  int64_t bias_offset;
};

// `row` must lie inside the sequence: clamp the rows of a tile's padding.
template <class Real>
FMHA_DEVICE RowOptions<Real> row_options(const Problem& p, int sequence, int head, int row,
                                         RowPosition position) {
  return {position.nearest_key(), slope_of<Real>(p, sequence, head),
          offset_of(p.bias, sequence, head, row)};
}

// The steps in which the two precisions round differently.
template <class Precision>
struct ScoreSteps;

template <>
struct ScoreSteps<Fast> {
  static constexpr bool kAddsBiasLast = false;

  static FMHA_DEVICE float scale(const Problem& p) { return p.scale_f32; }
  static FMHA_DEVICE float softcap(const Problem& p) { return p.softcap_f32; }

  template <int N>
  static FMHA_DEVICE void scale_and_cap(float (&s)[N], const Problem& p) {
    if (softcap(p) > kWidestFastCap) [[unlikely]] {
#pragma unroll
      for (float& x : s) x = softcap(p) * tanhf(x * p.scale_over_softcap);
    } else {
#pragma unroll
      for (float& x : s) x = softcap(p) * fast_tanh(x * p.scale_over_softcap);
    }
  }

  // One conversion serves a whole row.
  static FMHA_DEVICE float distance(int from_first, int column) {
    return fabsf(float(from_first) - column);
  }
  static FMHA_DEVICE float biased(float logit, float bias) { return logit + bias; }
};

template <class Real>
struct ScoreSteps<Exact<Real>> {
  static constexpr bool kAddsBiasLast = true;  // so that nothing takes `biased` past the limit
  static constexpr bool kDouble = std::is_same_v<Real, double>;

  static FMHA_DEVICE Real scale(const Problem& p) { return kDouble ? p.scale : p.scale_f32; }
  static FMHA_DEVICE Real softcap(const Problem& p) { return kDouble ? p.softcap : p.softcap_f32; }

  template <int N>
  static FMHA_DEVICE void scale_and_cap(Real (&s)[N], const Problem& p) {
#pragma unroll
    for (Real& x : s) x = softcap(p) * tanh(x * scale(p) / softcap(p));
  }

  static FMHA_DEVICE Real distance(int from_first, int column) { return abs(from_first - column); }

  // A finite bias hides no key, however low it is.
  static FMHA_DEVICE Real biased(Real logit, Real bias) {
    constexpr Real kLowest = kDouble ? -DBL_MAX : -FLT_MAX;
    return logit + bias < kLowest && bias >= kLowest ? kLowest : logit + bias;
  }
};

// `first` is the key of s[0], and keys from `end` on, which must be positive, are not read.
struct ScoreKeys {
  int first, end;
};

template <class Steps, class Places, class Real, int N, class Rows, class T>
FMHA_DEVICE void add_bias(Real (&s)[N], const T* bias, int64_t stride, const Rows& rows,
                          ScoreKeys keys) {
  const auto add = [&](int i, T term) { s[i] = Steps::biased(s[i], saturate_to<Real>(term)); };
  const auto start = [&](int row) { return bias + rows[row].bias_offset + keys.first * stride; };
  if constexpr (!Places::kInPairs) {
    // Keys past the end repeat the last, since loads behind branches would wait for each other.
#pragma unroll
    for (int i = 0; i < N; ++i) {
      add(i, start(Places::row(i))[min(Places::column(i), keys.end - 1 - keys.first) * stride]);
    }
  } else {
    const T* starts[] = {start(0), start(1)};
    struct alignas(2 * sizeof(T)) Pair {
      T first, second;
    };
    const auto addresses = uintptr_t(starts[0]) | uintptr_t(starts[1]);
    if (sizeof(T) <= 4 && stride == 1 && Places::column(N - 1) < keys.end - keys.first &&
        addresses % sizeof(Pair) == 0) {
#pragma unroll
      for (int i = 0; i < N; i += 2) {
        const Pair pair =
            *reinterpret_cast<const Pair*>(starts[Places::row(i)] + Places::column(i));
        add(i, pair.first);
        add(i + 1, pair.second);
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int column = Places::column(i);
      if (column < keys.end - keys.first) add(i, starts[Places::row(i)][column * stride]);
    }
  }
}

// Turns q.k products into logits. Hiding keys, those past the end too, is left to the caller.
// `rows[r]` are the RowOptions of the thread's row r. `when_capped` sees the scores right after a
// softcap.
template <class Precision, class Places, class Real, int N, class Rows, class WhenCapped>
FMHA_DEVICE void apply_options(Real (&s)[N], const Problem& p, const Rows& rows, ScoreKeys keys,
                               WhenCapped when_capped) {
  using Steps = ScoreSteps<Precision>;
  const auto apply_bias = [&] {
    if (!present(p.bias)) return;
    with_floats(p.bias, [&](auto* bias) {
      add_bias<Steps, Places>(s, bias, p.bias.stride[3], rows, keys);
    });
  };

  if (Steps::softcap(p) > 0) {
    Steps::scale_and_cap(s, p);
    when_capped();
  } else {
#pragma unroll
    for (Real& x : s) x *= Steps::scale(p);
  }
  // A test of the bias itself would join the switch on its dtype, and cost a jump through a table.
  if (!p.adds_terms) return;
  if constexpr (!Steps::kAddsBiasLast) apply_bias();
  if (present(p.alibi_slopes)) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const RowOptions<Real>& row = rows[Places::row(i)];
      s[i] -= row.slope * Steps::distance(row.nearest_key - keys.first, Places::column(i));
    }
  }
  if constexpr (Steps::kAddsBiasLast) apply_bias();
}

template <class Precision, class Places, class Real, int N, class Rows>
FMHA_DEVICE void apply_options(Real (&s)[N], const Problem& p, const Rows& rows, ScoreKeys keys) {
  apply_options<Precision, Places>(s, p, rows, keys, [] {});
}

// A lone softcap or ALiBi can leave the scores as products, which spares a multiplication and an
// addition for each. After this one, the softcap is their scale.
template <int N>
FMHA_DEVICE void cap_products(float (&s)[N], const Problem& p) {
#pragma unroll
  for (float& x : s) x = fast_tanh(x * p.scale_over_softcap);
}

// In the units of a product, and small enough for any distance to leave it finite.
FMHA_DEVICE float slope_of_products(const Problem& p, int sequence, int head) {
  constexpr float kSteepest = FLT_MAX / (2.f * FMHA_MAX_LENGTH);
  const float slope = __fdividef(slope_of<float>(p, sequence, head), p.scale_f32);
  return fabsf(slope) > kSteepest ? copysignf(kSteepest, slope) : slope;
}

// Each row's nearest key counts from that of s[0].
template <int N>
FMHA_DEVICE void slope_products(float (&s)[N], float slope, const int (&nearest_keys)[2]) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    s[i] -= slope * ScoreSteps<Fast>::distance(nearest_keys[row_of(i)], column_of(i));
  }
}

// Half as much work, for keys that are all on one side of their rows. It leaves out the term of
// the first key. `rise` is the slope, negated for keys to the right.
template <int N>
FMHA_DEVICE void ramp_products(float (&s)[N], float rise) {
#pragma unroll
  for (int i = 0; i < N; ++i) s[i] = fmaf(rise, column_of(i), s[i]);
}

// What a softmax is given.
enum class ScoreForm {
  kProducts,  // a positive scale is folded into the one multiply-add before the exponential
  kLogits     // finished, and of any finite size
};

}  // namespace fmha::cuda
