// From the two products of a tile, s = q k and dp = dout v, to its weights and the gradients of
// its scores. Every family's backward pass goes through this.
#pragma once

#include "device/dropout.cuh"
#include "device/scores.cuh"
#include "gradients/edge.cuh"

namespace fmha::cuda {

// As Fast. But a low cap saturates ordinary scores, whose slope the hardware's tanh would spoil.
struct FastWithSlopes;

template <>
struct ScoreSteps<FastWithSlopes> : ScoreSteps<Fast> {
  static constexpr float kLowestFastCap = 5;

  template <int N>
  static FMHA_DEVICE void scale_and_cap(float (&s)[N], const Problem& p) {
    if (softcap(p) < kLowestFastCap || softcap(p) > kWidestFastCap) [[unlikely]] {
#pragma unroll
      for (float& x : s) x = tanhf(x * p.scale_over_softcap);
    } else {
      cap_products(s, p);
    }
#pragma unroll
    for (float& x : s) x *= softcap(p);
  }
};

}  // namespace fmha::cuda

namespace fmha::cuda::gradients {

// What a function serves.
struct Variant {
  bool options;  // a dense mask, bias, ALiBi, softcap, any scale, and dropout if the call has it
  bool dropout;  // without options: always
  bool sparse;   // ranges and blocks
};

// Dropout's factor is cheapest on the finished dv, but there it would magnify float16's subnormals.
template <class T>
constexpr bool kScalesKeptWeights = std::is_same_v<T, Float16>;

// What a sum over the weights from `pack_kept` still lacks.
template <class T>
FMHA_DEVICE float factor_after_packing(const Problem& p) {
  return kScalesKeptWeights<T> ? 1 : dropout_scale<float>(p);
}

// A thread's N scores. The whole warp makes these together, best while the products are under way.
template <class Precision, class Places, int N, Variant kVariant>
class Weights {
  using Real = typename Precision::Real;

 public:
  FMHA_DEVICE Weights(const Problem& p, const Sequence& sequence, int head, int row, int key)
      : p_(p), sequence_(sequence), head_(head), row_(row), key_(key) {
    if (has_dropout()) kept_ = {p, {sequence.number, head, row, key}};
    if (kVariant.options && present(p.bias)) prefetch_bias();
    if (has_mask()) read_mask();
  }

  // In a sparse function, a tile with an edge needs one of these two before `hide`.
  FMHA_DEVICE void show_only(uint32_t shown) { shown_ &= shown; }
  FMHA_DEVICE void read_chart(const sparse::Chart& chart) {
    show_only(shown_scores<Places, N>(p_, chart, sequence_, head_, row_, key_));
  }

  // Turns dp into what each weight is multiplied by to give its logit's gradient.
  template <class Delta>
  FMHA_DEVICE void find_factors(Real (&dp)[N], const Delta& delta_of) const {
    drop(dp);
    const Real scale = kVariant.options || kVariant.dropout ? dropout_scale<Real>(p_) : 1;
#pragma unroll
    for (int i = 0; i < N; ++i) dp[i] = fma(dp[i], scale, -delta_of(i));
  }

  // Turns s into the weights before dropout. A softcap's slope goes into `factors`, so that they
  // give the gradients of the scores under the cap; without options they are left alone.
  template <class Offset>
  FMHA_DEVICE void find(Real (&s)[N], Real (&factors)[N], const Offset& offset_of) const {
    if constexpr (kVariant.options) find_logits<0>(s, factors);
#pragma unroll
    for (int i = 0; i < N; ++i) s[i] = weight(s[i], offset_of(i));
  }

  // Follows `find`.
  FMHA_DEVICE void hide(Real (&s)[N], bool has_edge) const {
    if (has_edge && !kVariant.sparse) hide_outside_window(s);
    if (has_mask() || (has_edge && kVariant.sparse)) {
#pragma unroll
      for (int i = 0; i < N; ++i) s[i] = shown_ & 1u << i ? s[i] : 0;
    }
  }

  // The sweep over keys calls this with the scores' finished gradients.
  FMHA_DEVICE void store_dbias(const Pass& pass, const Real (&ds)[N]) const {
    if (!kVariant.options || !pass.sweeps_dbias) return;
    const fmha_tensor& t = pass.dbias;
    const int rows = sequence_.q.length - row_, keys = sequence_.k.length - key_;
    const int pitch = t.stride[2];
    with_float_type(t.dtype, [&]<class T>(T) {
      T* corner = static_cast<T*>(t.data) + offset_of(t, sequence_.number, head_, row_, key_);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const int row = Places::kRowStep * Places::row(i), key = Places::column(i);
        if (row < rows && key < keys) (corner + int64_t{row} * pitch)[key] = narrow<T>(ds[i]);
      }
    });
  }

  // What is kept still lacks its factor, `dropout_scale`.
  FMHA_DEVICE void drop(Real (&weights)[N]) const {
    if (has_dropout()) kept_.drop(weights);
  }

  template <class T>
  FMHA_DEVICE void pack_kept(const float (&weights)[N], uint32_t (&packed)[N / 2]) const {
    float kept[N];
#pragma unroll
    for (int i = 0; i < N; ++i) kept[i] = weights[i];
    drop(kept);
    if (kScalesKeptWeights<T> && has_dropout()) {
#pragma unroll
      for (float& weight : kept) weight *= dropout_scale<float>(p_);
    }
    pack_fragment<T>(kept, packed);
  }

  // Keeps the compiler from putting off the draws until their bits are needed.
  FMHA_DEVICE void pin() {
    if constexpr (kVariant.dropout) asm volatile("" : "+r"(kept_.words[0])::"memory");
  }

  // Of the thread's row number `r`, for apply_options.
  FMHA_DEVICE RowOptions<Real> operator[](int r) const {
    const int row = row_within(r);
    return row_options<Real>(p_, sequence_.number, head_, row,
                             {row + sequence_.diagonal, sequence_.k.length});
  }

 private:
  static_assert(N <= 32);

  FMHA_DEVICE bool has_dropout() const {
    return kVariant.options ? p_.dropout.is_on() : kVariant.dropout;
  }
  FMHA_DEVICE bool has_mask() const { return kVariant.options && p_.has_dense_mask; }

  // Rows past the sequence's end repeat its last, and their offset of -inf hides them.
  FMHA_DEVICE int row_within(int r) const {
    return min(row_ + Places::kRowStep * r, sequence_.q.length - 1);
  }

  // A few at a time, since each branch among the options needs registers of its own for them.
  template <int kFirst>
  FMHA_DEVICE void find_logits(Real (&s)[N], Real (&factors)[N]) const {
    constexpr int kCount = N < 16 ? N : 16;
    auto& some = *reinterpret_cast<Real(*)[kCount]>(s + kFirst);
    using Steps = std::conditional_t<std::is_same_v<Precision, Fast>, FastWithSlopes, Precision>;
    apply_options<Steps, From<Places, kFirst>>(some, p_, *this, {key_, sequence_.k.length}, [&] {
      const Real inverse = Precision::quotient(1, ScoreSteps<Precision>::softcap(p_));
#pragma unroll
      for (int i = kFirst; i < kFirst + kCount; ++i) {
        factors[i] *= fma(-s[i] * inverse, s[i] * inverse, Real{1});
      }
    });
    if constexpr (kFirst + kCount < N) find_logits<kFirst + kCount>(s, factors);
  }

  FMHA_DEVICE Real weight(Real score, Real offset) const {
    if constexpr (!kVariant.options) return fast_exp2(fmaf(score, p_.scale_log2e, offset));
    // Where a finite bias saturates a whole row, its LSE may have rounded below a score.
    const Real exponent = score + offset, bounded = exponent > 0 ? 0 : exponent;
    if constexpr (std::is_same_v<Precision, Fast>) return Fast::exp(bounded);
    return exp(bounded);
  }

  FMHA_DEVICE void hide_outside_window(Real (&s)[N]) const {
    const int position = row_ + sequence_.diagonal, kv_len = sequence_.k.length;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const Keys keys = visible_keys(p_, position + Places::kRowStep * Places::row(i), kv_len);
      const int key = key_ + Places::column(i);
      if (key < keys.begin || key >= keys.end) s[i] = 0;
    }
  }

  // The lanes share out a fragment's rows.
  FMHA_DEVICE void prefetch_bias() const {
    constexpr bool kTransposed = std::is_same_v<Places, InTransposedFragment>;
    if (!kTransposed && !std::is_same_v<Places, InFragment>) return;
    const fmha_tensor& bias = p_.bias;
    const int size = element_size(bias.dtype);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = kTransposed ? row_ + 8 * (first_row() % (N / 4)) + i : row_ + 8 * i;
      const int key = kTransposed ? key_ : key_ + N / 4 * first_column();
      const int64_t offset =
          offset_of(bias, sequence_.number, head_, min(row, sequence_.q.length - 1),
                    min(key, sequence_.k.length - 1));
      asm volatile(
          "prefetch.global.L1 [%0];" ::"l"(static_cast<const char*>(bias.data) + offset * size));
    }
  }

  FMHA_DEVICE void read_mask() {
    const fmha_tensor& mask = p_.mask;
    const int64_t plane = offset_of(mask, sequence_.number, head_);
    const int last_key = sequence_.k.length - 1;
    const auto offset = [&](int i) {
      return plane + row_within(Places::row(i)) * mask.stride[2] +
             min(key_ + Places::column(i), last_key) * mask.stride[3];
    };
    shown_ = 0;
    if (mask.dtype == FMHA_BOOL) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (static_cast<const uint8_t*>(mask.data)[offset(i)]) shown_ |= 1u << i;
      }
    } else {
#pragma unroll 1
      for (int i = 0; i < N; ++i) shown_ |= uint32_t{mask_shows(mask, offset(i))} << i;
    }
  }

  const Problem& p_;
  const Sequence& sequence_;
  const int head_, row_, key_;
  Kept<Places, N> kept_;
  uint32_t shown_ = ~0u;
};

template <class Real, int N>
FMHA_DEVICE void multiply_into(Real (&factors)[N], const Real (&weights)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) factors[i] *= weights[i];
}

// The offsets or the deltas of a transposed fragment's rows, in shared memory.
struct ColumnTerms {
  const float* first;

  FMHA_DEVICE float operator()(int i) const {
    const float2 pair =
        *reinterpret_cast<const float2*>(first + first_column() + column_of(i & ~1));
    return i % 2 ? pair.y : pair.x;
  }

  template <int N>
  FMHA_DEVICE void read(float (&fragment)[N], float factor) const {
#pragma unroll
    for (int i = 0; i < N; ++i) fragment[i] = (*this)(i)*factor;
  }
};

// Those of a thread's few rows, from `row` on, in registers.
template <class Real, class Places, int N>
class RowTerms {
 public:
  FMHA_DEVICE RowTerms(const Pass& pass, const Sequence& sequence, int head, int row) {
    const int first = pass.rows.first(sequence.number, sequence.q.start), size = pass.rows.size();
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const int own = row + Places::kRowStep * r;
      const int64_t place = pass.row_place(head, first + (own >> pass.rows.shift));
      const Real* terms = pass.terms_at<Real>(place) + (own & (size - 1));
      offsets_[r] = own < sequence.q.length ? terms[0] : -kInfinity;
      deltas_[r] = own < sequence.q.length ? terms[size] : 0;
    }
  }

  FMHA_DEVICE auto offset() const {
    return [this](int i) { return offsets_[Places::row(i)]; };
  }
  FMHA_DEVICE auto delta() const {
    return [this](int i) { return deltas_[Places::row(i)]; };
  }

 private:
  static constexpr int kRows = Places::row(N - 1) + 1;
  Real offsets_[kRows], deltas_[kRows];
};

}  // namespace fmha::cuda::gradients
