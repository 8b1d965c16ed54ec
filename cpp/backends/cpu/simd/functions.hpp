// The exponential, the logarithm and the hyperbolic tangent, a vector at a time.
#pragma once

#include "simd/vector.hpp"

namespace fmha::cpu::FMHA_VARIANT {

constexpr double kLog2e = 1.4426950408889634;
constexpr int kMantissaBits = std::numeric_limits<Real>::digits - 1;

template <int count>
struct Polynomial {
  Real coefficient[count];  // the constant term first

  template <int n>
  FMHA_INLINE void evaluate(const Vec (&x)[n], Vec (&y)[n]) const {
    FMHA_UNROLL for (int j = 0; j < n; ++j) y[j] = splat(coefficient[count - 1]);
    FMHA_UNROLL for (int i = count - 2; i >= 0; --i) {
      FMHA_UNROLL for (int j = 0; j < n; ++j) y[j] = fma(y[j], x[j], splat(coefficient[i]));
    }
  }
};

// AVX-512 scales by 2^floor(x) in one instruction; elsewhere the nearest whole number is cheaper.
constexpr bool kExp2RoundsDown = FMHA_VECTOR_BYTES == 64 && sizeof(Real) == 4;

// 2^x on [0, 1] or [-1/2, 1/2] accordingly, exact at 0.
#if FMHA_ARITHMETIC_FP64
constexpr auto kExp2 = [] {
  Polynomial<14> taylor{};
  long double term = 1;
  for (int i = 0; i < 14; term *= 0.693147180559945309417L / ++i) taylor.coefficient[i] = term;
  return taylor;
}();
#elif FMHA_VECTOR_BYTES == 64
// Minimax, within 1e-7.
constexpr Polynomial<6> kExp2{
    {1, 0.693151312, 0.24016445, 0.0557999142, 0.00901702879, 0.00186713079}};
#else
constexpr Polynomial<6> kExp2{
    {1, 0.693146978, 0.240222421, 0.0555073375, 0.00967151288, 0.00132647274}};
#endif

#if FMHA_ARITHMETIC_BF16
// Minimax, within 9e-5: the weights are about to be rounded to within 4e-3.
constexpr Polynomial<4> kExp2OfWeights{{1, 0.695116798, 0.227644941, 0.0770670879}};
#else
constexpr auto kExp2OfWeights = kExp2;
#endif

// Replaces each x by 2^(x factor), for a positive factor and a product below 127. Gives 0 for -inf
// and keeps NaN. Several vectors go through each stage together, since one alone would wait on its
// long chain of steps.
template <const auto& polynomial = kExp2, int n>
FMHA_INLINE void exp2(Vec (&x)[n], Real factor = 1) {
  Vec fraction[n], power[n];
#if FMHA_VECTOR_BYTES == 64
  FMHA_UNROLL for (int i = 0; i < n; ++i) x[i] *= factor;
  constexpr int kMode =
      (kExp2RoundsDown ? _MM_FROUND_TO_NEG_INF : _MM_FROUND_TO_NEAREST_INT) | _MM_FROUND_NO_EXC;
  FMHA_UNROLL for (int i = 0; i < n; ++i) fraction[i] = FMHA_X86(reduce)(x[i], kMode);
  polynomial.evaluate(fraction, power);
  FMHA_UNROLL for (int i = 0; i < n; ++i) {
    x[i] = FMHA_X86(scalef)(power[i], kExp2RoundsDown ? x[i] : x[i] - fraction[i]);
  }
#else
  constexpr int kBias = std::numeric_limits<Real>::max_exponent - 1;
  // Adding this rounds to a whole number, and leaves that number's biased exponent in the low bits.
  constexpr Real kRounder = Real(Word{3} << (kMantissaBits - 1)) + kBias;
  using UnsignedWords = Lanes<std::make_unsigned_t<Word> >;
  // Rounding the product would cost a tiny power several bits. The factor of 1 needs no product.
  const bool is_plain = __builtin_constant_p(factor) && factor == 1;
  FMHA_UNROLL for (int i = 0; i < n; ++i) fraction[i] = max(splat(-kBias / factor), x[i]);
  FMHA_UNROLL for (int i = 0; i < n; ++i) {
    x[i] = is_plain ? fraction[i] + kRounder : fma(fraction[i], splat(factor), splat(kRounder));
  }
  FMHA_UNROLL for (int i = 0; i < n; ++i) {
    const Vec minus_whole = kRounder - x[i];
    fraction[i] = is_plain ? fraction[i] + minus_whole
                           : precise_fma<Addend::cancels>(fraction[i], splat(factor), minus_whole);
  }
  polynomial.evaluate(fraction, power);
  FMHA_UNROLL for (int i = 0; i < n; ++i) x[i] =
      power[i] * Vec(UnsignedWords(x[i]) << kMantissaBits);
#endif
}

FMHA_INLINE Vec exp2(Vec x) {
  Vec only[] = {x};
  exp2(only);
  return only[0];
}

// 2 atanh(x) / x in powers of x^2, for x up to 0.172.
constexpr auto kAtanhSeries = [] {
  constexpr int kTerms = sizeof(Real) == 8 ? 11 : 5;
  Polynomial<kTerms> series{};
  for (int i = 0; i < kTerms; ++i) series.coefficient[i] = 2.0L / (2 * i + 1);
  return series;
}();

// The natural logarithm of a finite x >= 1. Exact at 1, and keeps NaN.
FMHA_INLINE Vec log(Vec x) {
  // x = m 2^exponent, with m within a factor of sqrt(2) of 1.
  const Words bits = Words(abs(x));
  const Words exponent = (bits - Words(splat(0.7071067811865476))) >> kMantissaBits;
  const Vec m = Vec(bits - (exponent << kMantissaBits)), ratio = (m - 1) / (m + 1);
  Vec series[1];
  kAtanhSeries.evaluate({ratio * ratio}, series);
  const Vec whole = __builtin_convertvector(exponent, Vec) * Real(1 / kLog2e);
  return x == x ? fma(ratio, series[0], whole) : x;
}

// (tanh(x) / x - 1) / x^2 in powers of x^2, from tanh' = 1 - tanh^2.
constexpr Real kTanhSeriesLimit = 0.55;
constexpr auto kTanhSeries = [] {
  constexpr int kTerms = sizeof(Real) == 8 ? 18 : 8;
  Polynomial<kTerms> series{};
  long double odd[kTerms + 1] = {1};
  for (int n = 1; n <= kTerms; ++n) {
    for (int i = 0; i < n; ++i) odd[n] -= odd[i] * odd[n - 1 - i] / (2 * n + 1);
    series.coefficient[n - 1] = odd[n];
  }
  return series;
}();

// cap * tanh(score / cap). The series keeps small scores accurate under a large cap.
FMHA_INLINE Vec soft_cap(Vec score, Real cap, Real inverse_cap) {
  const Vec x = abs(score * inverse_cap), square = x * x;
  Vec series[1];
  kTanhSeries.evaluate({square}, series);
  const Vec near_zero = fma(score * square, series[0], score);
  const Words far = x > kTanhSeriesLimit;
  if (!bits_of(far)) return near_zero;
  const Vec decay = exp2(x * Real(-2 * kLog2e));
  const Vec size = fma(decay / (1 + decay), splat(-cap), splat(cap / 2)) * 2;
  return far ? (score < 0 ? -size : size) : near_zero;
}

}  // namespace fmha::cpu::FMHA_VARIANT
