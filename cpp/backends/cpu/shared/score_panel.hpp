// The scores of one panel of queries against one block of keys: a row for each key, and a lane for
// each query, so that the softmax never has to look across lanes.
#pragma once

#include "shared/coverage.hpp"
#include "shared/scoring.hpp"

namespace fmha::cpu::FMHA_VARIANT {

class ScorePanel {
 public:
  ScorePanel(const AttentionJob& job, const Scoring& scoring, Arena& arena)
      : job_(job),
        scoring_(scoring),
        scores_(arena.take(job.tile.columns * kPanel)),
        coverage_(job) {}

  // The strip's first row of scores, and later of weights.
  Real* data(Strip strip) const { return scores_ + strip.lane(); }

  // All else that is done with a panel is done within action(strip).
  template <class Action>
  FMHA_INLINE void for_each_strip(const Panel& panel, KeyRange keys, Action action) {
    coverage_.for_each_strip(panel, keys, action);
  }

  // Whether dot products are scores as they stand: for the whole panel, and for which of a strip's
  // keys.
  bool is_plain() const { return !scoring_.adjusts && !coverage_.hides(); }
  KeyRange plain_keys(const Panel& panel, Strip strip) const {
    return scoring_.adjusts ? KeyRange{strip.end, strip.end} : coverage_.clear_keys(panel, strip);
  }

  // `dots` is the product that leaves the strip's dot products at data(strip).
  // `cap_derivatives` is null, or a panel like the scores.
  void compute(const Panel& panel, Strip strip, const Product& dots, Lookahead& lookahead,
               Real* cap_derivatives = nullptr) {
    multiply(dots, lookahead);
    for (int lane = strip.lane(); lane < strip.lane() + strip.vectors * kLanes; lane += kLanes) {
      if (scoring_.capped || scoring_.sloped) {
        adjust<false>(panel, strip, lane, cap_derivatives);
      } else if (scoring_.adjusts) {
        adjust<true>(panel, strip, lane, nullptr);
      }
      if (coverage_.hides()) coverage_.hide(strip, lane, scores_ + lane);
    }
  }

 private:
  template <bool only_bias>
  FMHA_NOINLINE void adjust(const Panel& panel, Strip strip, int lane, Real* cap_derivatives) {
    const Scoring scoring = scoring_;
    const Task& task = panel.task;
    const Row* const rows = panel.rows + lane;
    Real slopes[kLanes] = {}, squares[2 * kLanes * kLanes];
    Real* const turned = squares + kLanes * kLanes;
    std::memset(turned, 0, sizeof squares / 2);
    Word distances[kLanes] = {};
    for (int i = 0; scoring.sloped && i < kLanes; ++i) {
      slopes[i] = slope_of(job_, task, rows[i]);
      distances[i] = Word(nearest_key(task, rows[i]) - panel.first_key);
    }
    const char* biases[kLanes];
    if (coverage_.reads_bias()) {
      const RowAddresses bias = pair_rows(job_.a.bias, job_, task, 0);
      for (int i = 0; i < kLanes; ++i) biases[i] = bias[rows[i]];
    }
    const Vec slope = load(slopes);
    const Words distance = load<Words>(distances);
    Real *const scores = scores_, *score = scores + lane;
    for (int key = strip.begin; key < strip.end; key += kLanes) {
      if (coverage_.reads_bias()) {
        const int64_t first = panel.first_key + key;
        turn_biases(biases, overlap(task.keys, {first, first + kLanes}), first, turned);
      }
      for (int j = 0; j < lesser(kLanes, strip.end - key); ++j, score += kPanel) {
        store(score, scoring.adjust<only_bias>(
                         load(score), load(turned + j * kLanes), slope, distance - (key + j),
                         cap_derivatives ? cap_derivatives + (score - scores) : nullptr));
      }
    }
  }

  // Transposes the square of biases that starts at key `first`, reading none past `keys`. Only
  // their rows of it are meaningful, and the square before `to` may be spoilt.
  FMHA_NOINLINE void turn_biases(const char* const* rows, KeyRange keys, int64_t first,
                                 Real* to) const {
    if (is_empty(keys)) return;
    const RowFormat format{job_.a.bias.dtype, int(keys.end - keys.begin), job_.a.bias.stride[3]};
    Vec square[kLanes];
    if (const int64_t start = keys.end - kLanes; format.stride == 1 && start >= 0) {
      to += (start - first) * kLanes;
      with_any_element(format.dtype, [&]<class Element>() FMHA_INLINE_LAMBDA {
        FMHA_UNROLL for (int i = 0; i < kLanes; ++i) square[i] =
            widen(reinterpret_cast<const Element*>(rows[i]) + start);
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

  const AttentionJob& job_;
  const Scoring& scoring_;
  Real* const scores_;
  Coverage coverage_;
};

}  // namespace fmha::cpu::FMHA_VARIANT
