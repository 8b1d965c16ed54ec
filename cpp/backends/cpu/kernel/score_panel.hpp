// The scores of one panel of queries against one block of keys: a row for each key, and a lane for
// each query, so that the softmax never has to look across lanes.
#pragma once

#include "key_block.hpp"
#include "softmax.hpp"
#include "visibility.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// Some of a panel's vectors, against some keys counted from the start of the block.
struct Strip {
  int first_vector, vectors, begin, end;

  int lane() const { return first_vector * kLanes; }
  int keys() const { return greater(end - begin, 0); }
};

using Strips = Strip[3];

// Matrix instructions outrun the cache, so their scores are best used up a few keys at a time.
constexpr bool kWeighsInChunks = kRowStep > 1;
// Weights are then lowered by this many bits, which leaves room for scores above the maximum.
constexpr int kLoweredBits = kWeighsInChunks ? 5 : 0;

class ScorePanel {
 public:
  ScorePanel(const AttentionJob& job, const Scoring& scoring, Arena& arena)
      : job_(job),
        scoring_(scoring),
        scores_(arena.take(job.tile.columns * kPanel)),
        chunk_(arena.take(kWeighsInChunks ? kKeyStep * kPanel : 0)) {}

  // The strip's first row of scores, and later of weights.
  Real* data(Strip strip) const { return scores_ + strip.lane(); }

  // Finds what the panel's rows see of `keys`, in the block that starts at key `first`, and covers
  // it with strips, any of which may be empty.
  void cover(const Task& task, const Row* rows, int vectors, int64_t first, KeyRange keys,
             Strips& strips) {
    const int count = vectors * kLanes;
    for (Strip& strip : strips) strip = {};
    if (present(job_.a.mask) || present(job_.a.bias)) {
      keys = consult_summaries(task, rows[0], rows[count - 1], keys);
    }
    if (is_empty(keys)) return;
    const KeyRange steps = in_whole_steps(keys);
    strips[0] = {0, vectors, int(steps.begin - first), int(steps.end - first)};
    hides_ = reads_mask_ ||
             !contains(keys_in_every_window(job_.a, task, rows[0], rows[count - 1]), steps);
    if (!hides_) return;

    const int half = (vectors + 1) / 2;
    Strip halves[2] = {{0, half, kMaxTileColumns, 0}, {half, vectors - half, kMaxTileColumns, 0}};
    for (int key = strips[0].begin & -kKeysPerWord; key < strips[0].end; key += kKeysPerWord) {
      uint64_t* bits = bits_[key / kKeysPerWord];
      survey(job_, task, reads_mask_, rows, count, keys, first + key, bits);
      for (Strip& strip : halves) widen_to(strip, key, bits);
    }
    strips[0].begin = lesser(halves[0].begin, halves[1].begin);
    strips[0].end = greater(halves[0].end, halves[1].end);
    // Narrow strips are slower, so they must save some keys.
    if (kPanelVectors > 2 && 16 * (halves[0].keys() + halves[1].keys()) < 31 * strips[0].keys()) {
      narrow_to(halves, strips);
    }
  }

  // Computes the strip's scores, and raises each row's maximum to the largest of them.
  void score(const Task& task, const Row* rows, int64_t first, Strip strip, Product product,
             Real* maxima, Lookahead& lookahead) {
    // Where dot products are scores as they stand, the product finds their maxima as it goes.
    int begin = strip.end, end = strip.end;
    if (kFindsMaxima && !scoring_.adjusts && !reads_mask_) {
      const Row* const own = rows + strip.lane();
      const KeyRange clear =
          keys_in_every_window(job_.a, task, own[0], own[strip.vectors * kLanes - 1]);
      begin = int(clamp_to(clear.begin - first, strip.begin, strip.end));
      end = int(clamp_to(clear.end - first, begin, strip.end));
      product.maxima = maxima;
      product.maxima_begin = begin - strip.begin;
      product.maxima_end = end - strip.begin;
    }
    multiply(product, lookahead);
    for (int lane = strip.lane(); lane < strip.lane() + strip.vectors * kLanes; lane += kLanes) {
      if (scoring_.adjusts) adjust_lanes(task, rows, first, strip, lane);
      if (hides_) hide_lanes(strip, lane);
    }
    // The tiles that straddle the ends of that range have not been looked at either.
    begin = begin > strip.begin ? lesser(strip.end, (begin + kNarrowTileRows) & -2) : begin;
    end = end < strip.end ? greater(begin, (end - kNarrowTileRows) & -2) : end;
    with_constant<kPanelVectors>(strip.vectors, [&]<int vectors>() {
      if (begin > strip.begin) find_maxima<vectors>(strip, strip.begin, begin, maxima);
      if (end < strip.end) find_maxima<vectors>(strip, end, strip.end, maxima);
    });
  }

  // Turns the strip's scores into weights under the `raised` maxima, brings each row's maximum and
  // sum up to date, and leaves the factor for what it has accumulated so far in `keep`.
  template <int vectors>
  FMHA_NOINLINE void weigh(Strip strip, const Real* raised, Real* maxima, Real* sums,
                           Real* keep) const {
    Vec maximum[vectors], sum[vectors];
    FMHA_UNROLL for (int v = 0; v < vectors; ++v) {
      maximum[v] = load(raised + v * kLanes);
      store(keep + v * kLanes, scoring_.weight(load(maxima + v * kLanes), maximum[v]));
      store(maxima + v * kLanes, maximum[v]);
      sum[v] = Vec{};
    }
    for (int key = 0; key < strip.keys(); key += kKeysPerRun) {
      Vec part[vectors] = {};
      exponentiate(data(strip) + key * kPanel, data(strip) + key / kPerOperand * kPanel,
                   lesser(kKeysPerRun, strip.keys() - key), maximum, part);
      FMHA_UNROLL for (int v = 0; v < vectors; ++v) sum[v] += part[v];
    }
    FMHA_UNROLL for (int v = 0; v < vectors; ++v) {
      store(sums + v * kLanes, fma(load(sums + v * kLanes), load(keep + v * kLanes), sum[v]));
    }
  }

  // Does the work of `score` and `weigh` in one pass, or returns false if scores need adjusting. A
  // row's maximum stays where its first keys put it until a chunk's weights pass 1 a key. More
  // could overflow the sums of values, or leave inexact a key that outweighs all others.
  template <int vectors>
  FMHA_NOINLINE bool weigh_in_chunks(Strip strip, Product product, Real* maxima, Real* sums,
                                     Real* keep, Lookahead& lookahead) const {
    if (scoring_.adjusts || hides_) return false;
    Vec maximum[vectors] = {}, sum[vectors] = {};
    product.c = chunk_;
    product.rows = kKeyStep;
    for (int key = 0; key < strip.keys();
         key += kKeyStep, product.a += kKeyStep * product.a_pitch) {
      multiply(product, lookahead);
      FMHA_UNROLL for (int v = 0; key == 0 && v < vectors; ++v) {
        maximum[v] = load(maxima + v * kLanes);
        const Words unseen = load(sums + v * kLanes) == 0;
        if (bits_of(unseen)) maximum[v] = unseen ? chunk_maximum(v, maximum[v]) : maximum[v];
      }
      Vec part[vectors] = {};
      exponentiate(chunk_, data(strip) + key / kPerOperand * kPanel, kKeyStep, maximum, part);
      FMHA_UNROLL for (int v = 0; v < vectors; ++v) {
        const Words heavy = part[v] > Real(kKeyStep);
        if (bits_of(heavy)) [[unlikely]] {
          const Vec raised = heavy ? chunk_maximum(v, maximum[v]) : maximum[v];
          const Vec factor = scoring_.weight(maximum[v], raised);
          part[v] = weigh_again(strip, v, key, raised, factor);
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
    return true;
  }

 private:
  // Weights are summed in short runs, which limits rounding errors.
  static constexpr int kKeysPerRun = 32;

  // Stores the weights of some keys' scores as operands, and adds them to `sum`.
  template <int vectors>
  FMHA_INLINE void exponentiate(const Real* from, Real* to, int keys, const Vec (&maximum)[vectors],
                                Vec (&sum)[vectors]) const {
    const Scoring scoring = scoring_;
    for (const Real* end = from + keys * kPanel; from < end; from += 2 * kPanel) {
      Vec weights[2 * vectors];
      FMHA_UNROLL for (int i = 0; i < 2 * vectors; ++i) {
        weights[i] = scoring.exponent<kLoweredBits>(load(from + i % 2 * kPanel + i / 2 * kLanes),
                                                    maximum[i / 2]);
      }
      exp2<kExp2OfWeights>(weights);
      FMHA_UNROLL for (int v = 0; v < vectors; ++v) {
        sum[v] += weights[2 * v] + weights[2 * v + 1];
        store_operands(to + v * kLanes, weights[2 * v], weights[2 * v + 1]);
      }
      to += 2 / kPerOperand * kPanel;
    }
  }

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
  FMHA_NOINLINE Vec weigh_again(Strip strip, int v, int key, Vec maximum, Vec factor) const {
    Real* to = data(strip) + v * kLanes;
    for (int j = 0; j < key; j += 2, to += kPanel) {
      const Words pair = load<Words>(to);
      store_operands(to, Vec(pair << 16) * factor, Vec(pair & ~0xffff) * factor);
    }
    Vec sum[1] = {};
    exponentiate(chunk_ + v * kLanes, to, kKeyStep, {maximum}, sum);
    return sum[0];
  }

  // Notes which arrays must be read, and returns `keys` less the words at its ends that they hide.
  KeyRange consult_summaries(const Task& task, Row first, Row last, KeyRange keys) {
    KeyRange shown{keys.end, keys.begin};
    bool skipped = false;
    reads_mask_ = reads_bias_ = false;
    for (int64_t key = keys.begin & -kKeysPerWord; key < keys.end; key += kKeysPerWord) {
      const int64_t word = key / kKeysPerWord;
      const int mask = effect_of(job_.a.mask, job_.mask_summary, job_, task, first, last, word);
      const int bias = effect_of(job_.a.bias, job_.bias_summary, job_, task, first, last, word);
      if (!(mask & bias & kShows)) {
        skipped = !is_empty(shown);
        continue;
      }
      reads_mask_ |= mask & kAlters || (skipped && present(job_.a.mask));
      reads_bias_ |= bias & kAlters || (skipped && present(job_.a.bias));
      shown = {lesser(shown.begin, key), key + kKeysPerWord};
    }
    return overlap(keys, shown);
  }

  static void widen_to(Strip& strip, int key, const uint64_t* bits) {
    uint64_t seen = 0;
    for (int v = 0; v < strip.vectors; ++v) {
      for (int i = 0; i < kLanes; ++i) seen |= bits[strip.lane() + v * kLanes + i];
    }
    if (!seen) return;
    const KeyRange steps =
        in_whole_steps({key + __builtin_ctzll(seen), key + kKeysPerWord - __builtin_clzll(seen)});
    strip.begin = lesser(strip.begin, int(steps.begin));
    strip.end = int(steps.end);
  }

  // The keys that both halves see stay in one wide strip, where a load feeds more arithmetic.
  // Matrix instructions work on half a panel at a time anyway.
  static void narrow_to(const Strip (&halves)[2], Strips& strips) {
    constexpr int kFewestSharedKeys = 32;
    const auto& [upper, lower] = halves;
    const Strip shared{0, upper.vectors + lower.vectors, greater(upper.begin, lower.begin),
                       lesser(upper.end, lower.end)};
    if (kRowStep > 1 || shared.keys() < kFewestSharedKeys) {
      strips[0] = upper;
      strips[1] = lower;
      return;
    }
    strips[0] = shared;
    strips[1] = upper.begin < lower.begin ? upper : lower;
    strips[1].end = shared.begin;
    strips[2] = upper.end > lower.end ? upper : lower;
    strips[2].begin = shared.end;
  }

  template <int vectors>
  FMHA_NOINLINE void find_maxima(Strip strip, int begin, int end, Real* maxima) const {
    const Real* row = data(strip) + (begin - strip.begin) * kPanel;
    Vec maximum[vectors];
    FMHA_UNROLL for (int v = 0; v < vectors; ++v) maximum[v] = load(maxima + v * kLanes);
    for (int key = begin; key < end; key += 2, row += 2 * kPanel) {
      FMHA_UNROLL for (int v = 0; v < vectors; ++v) {
        maximum[v] = max(max(load(row + v * kLanes), load(row + kPanel + v * kLanes)), maximum[v]);
      }
    }
    FMHA_UNROLL for (int v = 0; v < vectors; ++v) store(maxima + v * kLanes, maximum[v]);
  }

  FMHA_NOINLINE void adjust_lanes(const Task& task, const Row* rows, int64_t first, Strip strip,
                                  int lane) {
    const Scoring scoring = scoring_;
    Real slopes[kLanes] = {}, turned[kLanes * kLanes] = {};
    Word distances[kLanes] = {};
    for (int i = 0; scoring.sloped && i < kLanes; ++i) {
      slopes[i] = slope_of(job_, task, rows[lane + i]);
      distances[i] = Word(position_of(task, rows[lane + i]) - first);
    }
    const char* biases[kLanes];
    if (reads_bias_) {
      const RowAddresses bias = pair_rows(job_.a.bias, job_, task, 0);
      for (int i = 0; i < kLanes; ++i) biases[i] = bias[rows[lane + i]];
    }
    const Vec slope = load(slopes);
    const Words distance = load<Words>(distances);
    Real* score = scores_ + lane;
    for (int key = strip.begin; key < strip.end; key += kLanes) {
      if (reads_bias_)
        turn_biases(biases, overlap(task.keys, {first + key, first + key + kLanes}), first + key,
                    turned);
      for (int j = 0; j < lesser(kLanes, strip.end - key); ++j, score += kPanel) {
        store(score,
              scoring.adjust(load(score), load(turned + j * kLanes), slope, distance - (key + j)));
      }
    }
  }

  // Transposes the square of biases that starts at key `first`, reading only `keys` of it.
  FMHA_NOINLINE void turn_biases(const char* const* rows, KeyRange keys, int64_t first,
                                 Real* to) const {
    if (is_empty(keys)) return;
    const RowFormat format{job_.a.bias.dtype, int(keys.end - keys.begin), job_.a.bias.stride[3]};
    Vec square[kLanes];
    if (format.stride == 1 && format.count == kLanes) {
      with_any_element(format.dtype, [&]<class Element>() FMHA_INLINE_LAMBDA {
        FMHA_UNROLL for (int i = 0; i < kLanes; ++i) square[i] =
            widen(reinterpret_cast<const Element*>(rows[i]) + first);
      });
    } else {
      Real staged[kLanes][2 * kLanes] = {};
      const int64_t offset = keys.begin * format.stride * element_size(format.dtype);
      for (int i = 0; i < kLanes; ++i)
        read_any_row(format, rows[i] + offset, staged[i] + (keys.begin - first));
      FMHA_UNROLL for (int i = 0; i < kLanes; ++i) square[i] = load(staged[i]);
    }
    transpose(square);
    FMHA_UNROLL for (int i = 0; i < kLanes; ++i) store(to + i * kLanes, square[i]);
  }

  FMHA_NOINLINE void hide_lanes(Strip strip, int lane) {
    for (int key = strip.begin; key < strip.end;) {
      const int end = lesser(strip.end, (key | 31) + 1);
      Lanes<uint64_t> bits;
      std::memcpy(&bits, bits_[key / kKeysPerWord] + lane, sizeof bits);
      const Words words = __builtin_convertvector(bits >> key % kKeysPerWord, Words);
      const Word all = Word((uint64_t{1} << (end - key)) - 1);
      if (bits_of((words & all) != all)) {
        Real* score = scores_ + (key - strip.begin) * kPanel + lane;
        auto bit = Lanes<std::make_unsigned_t<Word>>{} + 1;
        for (int j = key; j < end; ++j, score += kPanel, bit += bit) {
          store(score, hide_unless(load(score), words, Words(bit)));
        }
      }
      key = end;
    }
  }

  const AttentionJob& job_;
  const Scoring& scoring_;
  Real *const scores_, *const chunk_;
  bool reads_mask_ = false, reads_bias_ = false, hides_ = false;
  uint64_t bits_[kMaxTileColumns / kKeysPerWord][kPanel];
};

}  // namespace fmha::cpu::FMHA_VARIANT
