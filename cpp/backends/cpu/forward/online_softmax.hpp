// The softmax of a panel's rows, one strip of keys at a time.
#pragma once

#include "shared/score_panel.hpp"
#include "shared/softmax.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// Matrix instructions outrun the cache, so their scores are best used up a few keys at a time.
constexpr bool kWeighsInChunks = kHasMatrixUnit;
// Weights are then lowered by this many bits, which leaves room for scores above the maximum.
constexpr int kLoweredBits = kWeighsInChunks ? 5 : 0;

// The state of a strip's rows, with a lane for each.
struct RunningRows {
  Real *maxima, *sums;
  Real* keep;  // receives the factor for what a row has accumulated so far
};

template <int vectors>
FMHA_NOINLINE void raise_maxima(const Real* scores, int keys, Real* maxima) {
  Vec maximum[vectors];
  FMHA_UNROLL for (int v = 0; v < vectors; ++v) maximum[v] = load(maxima + v * kLanes);
  for (int key = 0; key < keys; key += 2, scores += 2 * kPanel) {
    FMHA_UNROLL for (int v = 0; v < vectors; ++v) {
      maximum[v] =
          max(max(load(scores + v * kLanes), load(scores + kPanel + v * kLanes)), maximum[v]);
    }
  }
  FMHA_UNROLL for (int v = 0; v < vectors; ++v) store(maxima + v * kLanes, maximum[v]);
}

// Computes the strip's scores, and raises each row's maximum to the largest of them.
inline void score_strip(ScorePanel& scores, const Panel& panel, Strip strip, Product dots,
                        Real* maxima, Lookahead& lookahead) {
  // Where dot products are scores as they stand, the product finds their maxima as it goes.
  const int keys = strip.keys();
  int begin = keys, end = keys;
  if constexpr (kFindsMaxima) {
    const KeyRange plain = scores.plain_keys(panel, strip);
    dots.maxima = maxima;
    dots.maxima_begin = begin = int(plain.begin - strip.begin);
    dots.maxima_end = end = int(plain.end - strip.begin);
  }
  scores.compute(panel, strip, dots, lookahead);
  // The tiles that straddle the ends of that range have not been looked at either.
  if (begin > 0) begin = lesser(keys, (begin + kNarrowTileRows) & -2);
  if (end < keys) end = greater(begin, (end - kNarrowTileRows) & -2);
  with_constant<kPanelVectors>(strip.vectors, [&]<int vectors>() {
    const Real* const first = scores.data(strip);
    if (begin > 0) raise_maxima<vectors>(first, begin, maxima);
    if (end < keys) raise_maxima<vectors>(first + end * kPanel, keys - end, maxima);
  });
}

// Turns the scores of some keys into weights under the `raised` maxima, and brings the rows up to
// date.
template <int vectors>
FMHA_NOINLINE void weigh_strip(Softmax softmax, Real* scores, int keys, const Real* raised,
                               const RunningRows& rows) {
  // Weights are summed in short runs, which limits rounding errors.
  constexpr int kKeysPerRun = 32;
  const auto [maxima, sums, keep] = rows;
  Vec maximum[vectors], sum[vectors];
  FMHA_UNROLL for (int v = 0; v < vectors; ++v) {
    maximum[v] = load(raised + v * kLanes);
    store(keep + v * kLanes, softmax.weight(load(maxima + v * kLanes), maximum[v]));
    store(maxima + v * kLanes, maximum[v]);
    sum[v] = Vec{};
  }
  for (int key = 0; key < keys; key += kKeysPerRun) {
    Vec part[vectors] = {};
    exponentiate<kLoweredBits>(softmax, scores + key * kPanel, scores + key / kPerOperand * kPanel,
                               lesser(kKeysPerRun, keys - key), maximum, part);
    FMHA_UNROLL for (int v = 0; v < vectors; ++v) sum[v] += part[v];
  }
  FMHA_UNROLL for (int v = 0; v < vectors; ++v) {
    store(sums + v * kLanes, fma(load(sums + v * kLanes), load(keep + v * kLanes), sum[v]));
  }
}

}  // namespace fmha::cpu::FMHA_VARIANT
