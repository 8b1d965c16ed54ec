// Recomputes a task's probabilities, a panel at a time, and finds the gradients of their scores.
#pragma once

#include "backward/row_terms.hpp"
#include "shared/dropout_mask.hpp"
#include "shared/score_panel.hpp"
#include "shared/sight.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// Of one vector of rows against an even key and the next.
struct KeyPair {
  Vec weights[2];  // the probabilities that dropout keeps, not yet scaled for it
  Vec gradients[2];
};

// Where on the way from dot products to logits the gradients are taken.
enum class Stage { before_cap, logits };

class ScoreGradients {
 public:
  ScoreGradients(const BackwardJob& job, Arena& arena)
      : job_(job),
        scoring_(job.a),
        softmax_(scoring_),
        depth_(lane_height(format_of(job.a.q))),
        channels_(lane_height(format_of(job.a.v))),
        rows_(arena.take<Row>(job.tile.rows)),
        packed_(arena.take<bool>(job.tile.rows / kPanel)),
        terms_(arena.take<Terms>(job.tile.rows / kLanes)),
        staging_(arena.take(kLanes * pitch_for(greater(depth_, channels_)))),
        queries_(arena.take(job.tile.rows * depth_)),
        douts_(arena.take(job.tile.rows * channels_)),
        dweights_(arena.take(job.tile.columns * kPanel)),
        cap_derivatives_(scoring_.capped ? arena.take(job.tile.columns * kPanel) : nullptr),
        sight_(job, arena),
        keys_(job, job.a.k, arena),
        values_(job, job.a.v, arena),
        dropout_(job, arena),
        scores_(job, scoring_, arena) {}

  Lookahead lookahead;

  const Row* rows() const { return rows_; }
  int lanes() const { return lanes_; }  // the task's rows, rounded up to whole vectors

  // Rows and keys are packed when first needed, so a mask can spare that too.
  void start(const Task& task) {
    lanes_ = int(round_up(task.rows, kLanes));
    list_rows(job_, task, lanes_, rows_);
    sight_.start(task, rows_, lanes_);
    std::memset(packed_, 0, ceil_div(lanes_, kPanel));
  }

  const TiledSight& sight() const { return sight_; }

  // `seen` is what the task may see of the block that starts at key `first`.
  void start_block(int64_t first, KeyRange seen) {
    block_ = {first, first + job_.tile.columns}, seen_ = seen;
    has_keys_ = false;
  }

  // Calls action(panel, strip) for what the panel at `row` sees of the block.
  template <class Action>
  FMHA_INLINE void for_each_strip(const Task& task, int row, Action action) {
    const Panel panel{task, rows_ + row, lesser(kPanel, lanes_ - row) / kLanes, block_.begin,
                      sight_.ranges_of(row)};
    const KeyRange keys = sight_.trim(
        row, overlap(keys_in_any_window(job_.a, task, panel.rows[0], panel.last_row()), block_));
    scores_.for_each_strip(panel, keys, [&](Strip strip) { action(panel, strip); });
  }

  // Readies the scores of one of those strips, and their probabilities' gradients.
  FMHA_NOINLINE void multiply_out(const Panel& panel, Strip strip) {
    const int panel_row = int(panel.rows - rows_), row = panel_row + strip.lane();
    if (!has_keys_) pack_keys(panel.task);
    if (!packed_[panel_row / kPanel]) pack_rows(panel, panel_row);
    if (job_.dropout.is_on()) dropout_.draw(panel);
    scores_.compute(panel, strip,
                    keys_.dots(strip.begin, strip.end, queries_ + lane_of(row, depth_),
                               scores_.data(strip), strip.vectors),
                    lookahead, cap_derivatives_);
    multiply(values_.dots(strip.begin, strip.end, douts_ + lane_of(row, channels_),
                          dweights_ + strip.lane(), strip.vectors),
             lookahead);
  }

  // Then calls take(key, vector, KeyPair) for them, with vectors counted within the strip.
  template <Stage stage, int vectors, class Take>
  FMHA_INLINE void differentiate(int panel_row, Strip strip, Take take) const {
    constexpr const auto& polynomial = pick_polynomial<stage>();
    const int row = panel_row + strip.lane();
    const Softmax softmax = softmax_;
    const DropoutMask dropout = dropout_;
    const bool drops = job_.dropout.is_on();
    const Vec kept_scale = splat(job_.dropout.scale<Real>());
    const Terms* const terms = terms_ + row / kLanes;
    const Real *const scores = scores_.data({}), *const dweights = dweights_;
    const Real* const cap_derivatives = stage == Stage::before_cap ? cap_derivatives_ : nullptr;
    for (int key = strip.begin, at = strip.lane(); key < strip.end; key += 2, at += 2 * kPanel) {
      const auto place = [&](int v, int i)
                             FMHA_INLINE_LAMBDA { return int64_t{at} + i * kPanel + v * kLanes; };
      Vec weights[2 * vectors];
      FMHA_UNROLL for (int i = 0; i < 2 * vectors; ++i) {
        const auto& level = terms[i / 2].level;
        weights[i] = min(level.ceiling, load(scores + place(i / 2, i % 2)) - level.base);
      }
      softmax.weigh_gaps<polynomial>(weights);
      FMHA_UNROLL for (int v = 0; v < vectors; ++v) {
        KeyPair pair;
        FMHA_UNROLL for (int i = 0; i < 2; ++i) {
          pair.weights[i] = weights[2 * v + i] *= terms[v].level.factor;
          pair.gradients[i] = load(dweights + place(v, i));
        }
        if (drops) {
          FMHA_UNROLL for (int i = 0; i < 2; ++i) {
            const Words kept = dropout.kept(row + v * kLanes, key + i);
            pair.weights[i] = kept ? pair.weights[i] : Vec{};
            pair.gradients[i] = kept ? pair.gradients[i] * kept_scale : Vec{};
          }
        }
        FMHA_UNROLL for (int i = 0; i < 2; ++i) {
          pair.gradients[i] = weights[2 * v + i] * (pair.gradients[i] - terms[v].mean);
        }
        if (cap_derivatives) {
          FMHA_UNROLL for (int i = 0; i < 2; ++i) pair.gradients[i] *=
              load(cap_derivatives + place(v, i));
        }
        take(key, v, pair);
      }
    }
  }

 private:
  struct Terms {
    Softmax::Level<Vec> level;
    Vec mean;
  };

  // The gradients of logits are not about to be rounded to operands.
  template <Stage stage>
  static constexpr const auto& pick_polynomial() {
    if constexpr (stage == Stage::logits) {
      return kExp2;
    } else {
      return kExp2OfWeights;
    }
  }

  void pack_keys(const Task& task) {
    keys_.pack(task, block_.begin, seen_);
    values_.pack(task, block_.begin, seen_);
    dropout_.start_block();
    has_keys_ = true;
  }

  void pack_rows(const Panel& panel, int panel_row) {
    const Task& task = panel.task;
    const RowAddresses q = query_rows(job_.a.q, job_, task),
                       dout = query_rows(job_.b.dout, job_, task);
    for (int row = panel_row; row < panel_row + panel.vectors * kLanes; row += kLanes) {
      pack_lanes(format_of(job_.a.q), q.of_lanes(rows_ + row).rows, staging_,
                 queries_ + lane_of(row, depth_));
      pack_lanes(format_of(job_.b.dout), dout.of_lanes(rows_ + row).rows, staging_,
                 douts_ + lane_of(row, channels_));
      const RowTerms terms = terms_of(job_, task, rows_ + row);
      Real bases[kLanes], factors[kLanes], ceilings[kLanes];
      for (int i = 0; i < kLanes; ++i) {
        double lse = terms.lse[i];
        if (scoring_.sloped) lse -= alibi_remainder(job_, task, rows_[row + i]);
        // Spare lanes, and rows whose keys weigh nothing, get probabilities of 0.
        const bool is_idle = row + i >= task.rows || __builtin_isinf(lse);
        const auto level = is_idle ? Softmax::Level<Real>{0, 0, 0} : softmax_.level_of(lse);
        bases[i] = level.base, factors[i] = level.factor, ceilings[i] = level.ceiling;
      }
      terms_[row / kLanes] = {{load(bases), load(factors), load(ceilings)}, terms.mean};
    }
    packed_[panel_row / kPanel] = true;
  }

  const BackwardJob& job_;
  const Scoring scoring_;
  const Softmax softmax_;
  const int depth_, channels_;
  Row* const rows_;
  bool* const packed_;  // for each panel
  Terms* const terms_;  // for each vector
  Real *const staging_, *const queries_, *const douts_, *const dweights_, *const cap_derivatives_;
  TiledSight sight_;
  DottedBlock keys_, values_;
  DropoutMask dropout_;
  ScorePanel scores_;
  KeyRange block_{}, seen_{};
  bool has_keys_ = false;
  int lanes_ = 0;
};

}  // namespace fmha::cpu::FMHA_VARIANT
