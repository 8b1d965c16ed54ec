// The work of score_strip and weigh_strip in one pass, for dot products that are scores as they
// stand. A row's maximum stays where its first keys put it until a chunk's weights pass 1 a key.
// More could overflow the sums of values, or leave inexact a key that outweighs all others.
#pragma once

#include "forward/online_softmax.hpp"

namespace fmha::cpu::FMHA_VARIANT {

class ChunkedSoftmax {
 public:
  ChunkedSoftmax(const Softmax& softmax, Arena& arena)
      : softmax_(softmax), chunk_(arena.take(kWeighsInChunks ? kKeyStep * kPanel : 0)) {}

  // Leaves weights where `dots` would leave dot products.
  template <int vectors>
  FMHA_NOINLINE void weigh(Product dots, const RunningRows& rows, Lookahead& lookahead) const {
    const auto [maxima, sums, keep] = rows;
    Real* const weights = dots.c;
    const int keys = dots.rows;
    Vec maximum[vectors] = {}, sum[vectors] = {};
    dots.c = chunk_;
    dots.rows = kKeyStep;
    for (int key = 0; key < keys; key += kKeyStep, dots.a += kKeyStep * dots.a_pitch) {
      multiply(dots, lookahead);
      FMHA_UNROLL for (int v = 0; key == 0 && v < vectors; ++v) {
        store(keep + v * kLanes, splat(1));
        maximum[v] = load(maxima + v * kLanes);
        const Words unseen = load(sums + v * kLanes) == 0;
        if (bits_of(unseen)) maximum[v] = unseen ? chunk_maximum(v, maximum[v]) : maximum[v];
      }
      Vec part[vectors] = {};
      exponentiate<kLoweredBits>(softmax_, chunk_, weights + key / kPerOperand * kPanel, kKeyStep,
                                 maximum, part);
      FMHA_UNROLL for (int v = 0; v < vectors; ++v) {
        const Words heavy = part[v] > Real(kKeyStep);
        if (bits_of(heavy)) [[unlikely]] {
          const Vec raised = heavy ? chunk_maximum(v, maximum[v]) : maximum[v];
          const Vec factor = softmax_.weight(maximum[v], raised);
          part[v] = weigh_again(weights, v, key, raised, factor);
          store(keep + v * kLanes, load(keep + v * kLanes) * factor);
          maximum[v] = raised;
          sum[v] *= factor;
        }
        sum[v] += part[v];
      }
    }
    FMHA_UNROLL for (int v = 0; v < vectors; ++v) {
      store(maxima + v * kLanes, maximum[v]);
      store(sums + v * kLanes, fma(load(sums + v * kLanes), load(keep + v * kLanes), sum[v]));
    }
  }

 private:
  FMHA_INLINE Vec chunk_maximum(int v, Vec least) const {
    Vec even = least, odd = least;
    for (int j = 0; j < kKeyStep; j += 2) {
      even = max(load(chunk_ + j * kPanel + v * kLanes), even);
      odd = max(load(chunk_ + (j + 1) * kPanel + v * kLanes), odd);
    }
    return max(even, odd);
  }

  // For one vector: scales the pairs of bfloat16 weights before `key`, and returns the sum of the
  // chunk's new ones.
  FMHA_NOINLINE Vec weigh_again(Real* weights, int v, int key, Vec maximum, Vec factor) const {
    Real* to = weights + v * kLanes;
    for (int j = 0; j < key; j += 2, to += kPanel) {
      const Words pair = load<Words>(to);
      store_operands(to, Vec(pair << 16) * factor, Vec(pair & ~0xffff) * factor);
    }
    Vec sum[1] = {};
    exponentiate<kLoweredBits>(softmax_, chunk_ + v * kLanes, to, kKeyStep, {maximum}, sum);
    return sum[0];
  }

  const Softmax& softmax_;
  Real* const chunk_;
};

}  // namespace fmha::cpu::FMHA_VARIANT
