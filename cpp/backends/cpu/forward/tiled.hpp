// Attention for many rows: panels of transposed queries meet one packed block of keys at a time.
#pragma once

#include "forward/chunked_softmax.hpp"
#include "forward/results.hpp"
#include "shared/dropout_mask.hpp"
#include "shared/sight.hpp"

namespace fmha::cpu::FMHA_VARIANT {

class Tiled {
 public:
  Tiled(const ForwardJob& job, Arena& arena)
      : job_(job),
        scoring_(job.a),
        softmax_(scoring_),
        depth_(lane_height(format_of(job.a.q))),
        channels_(format_of(job.a.v).padded()),
        rows_(arena.take<Row>(job.tile.rows)),
        stages_(arena.take<Stage>(job.tile.rows / kPanel)),
        started_(arena.take<bool>(job.tile.rows / kLanes)),
        maxima_(arena.take(job.tile.rows)),
        sums_(arena.take(job.tile.rows)),
        staging_(arena.take(kLanes * pitch_for(depth_))),
        queries_(arena.take(job.tile.rows * depth_)),
        outputs_(arena.take(job.tile.rows * channels_)),
        sight_(job, arena),
        keys_(job, job.a.k, arena),
        values_(job, job.a.v, arena),
        dropout_(job, arena),
        scores_(job, scoring_, arena),
        chunked_(softmax_, arena) {}

  // A panel's queries are packed just before its first block, and its rows are written just after
  // its last, while they are in the nearest cache.
  void run(const ForwardTask& task, const ForwardTask* next) {
    [[maybe_unused]] const ProductScope scope;
    lanes_ = int(round_up(task.rows, kLanes));
    list_rows(job_, task, lanes_, rows_);
    sight_.start(task, rows_, lanes_);
    for (int row = 0; row < lanes_; row += kPanel) stages_[row / kPanel] = Stage::waiting;
    for (KeyRange seen = sight_.next_from(0), upcoming; !is_empty(seen); seen = upcoming) {
      const int64_t first = sight_.start_of_block(seen.begin);
      upcoming = sight_.next_from(first + job_.tile.columns);
      if (job_.fetches_ahead) plan_block_fetches(task, next, seen, upcoming);
      attend_block(task, first, seen);
      if (!is_empty(upcoming) && job_.call->interrupted(job_.call)) return;
    }
    for (int row = 0; row < lanes_; row += kPanel) {
      if (stages_[row / kPanel] == Stage::waiting) open(task, row);
      if (stages_[row / kPanel] == Stage::open) close(task, row);
    }
  }

 private:
  enum class Stage : uint8_t { waiting, open, closed };

  // Whether a block is the first that a panel meets, and is known to be the last.
  struct Visit {
    bool opens, closes;
  };

  int lanes_of(int panel_row) const { return lesser(kPanel, lanes_ - panel_row); }

  KeyRange keys_of(const ForwardTask& task, int panel_row) const {
    const Row last = rows_[panel_row + lanes_of(panel_row) - 1];
    return sight_.trim(panel_row, keys_in_any_window(job_.a, task, rows_[panel_row], last));
  }

  // Only `seen` is packed, of the block that starts at key `first`.
  void attend_block(const ForwardTask& task, int64_t first, KeyRange seen) {
    const KeyRange block{first, first + job_.tile.columns};
    bool packed = false;
    for (int row = 0; row < lanes_; row += kPanel) {
      const KeyRange all_keys = keys_of(task, row),
                     keys = sight_.trim(row, overlap(all_keys, block));
      if (is_empty(keys)) continue;
      const Visit visit{.opens = stages_[row / kPanel] == Stage::waiting,
                        .closes = all_keys.end <= block.end};
      if (visit.opens) open(task, row);

      const Panel panel{task, rows_ + row, lanes_of(row) / kLanes, first, sight_.ranges_of(row)};
      if (job_.fetches_ahead) plan_panel_fetches(task, row, keys, visit);
      scores_.for_each_strip(panel, keys, [&](Strip strip) {
        if (!packed) pack(task, first, seen);
        packed = true;
        attend(panel, row, strip);
      });
      if (visit.closes) close(task, row);
    }
  }

  void pack(const ForwardTask& task, int64_t first, KeyRange keys) {
    keys_.pack(task, first, keys);
    values_.pack(task, first, keys);
    dropout_.start_block();
  }

  // About how many register tiles a panel takes over some keys.
  int steps_for(KeyRange keys) const {
    return int(keys.end - keys.begin + channels_) / kNarrowTileRows;
  }

  void plan_block_fetches(const ForwardTask& task, const ForwardTask* next, KeyRange seen,
                          KeyRange upcoming) {
    FetchQueue& queue = lookahead_.for_block;
    queue.clear();

    const int64_t width = job_.tile.columns;
    if (!is_empty(upcoming)) {
      fetch_keys(queue, job_, task, upcoming);
    } else if (next) {
      fetch_queries(queue, job_.a.q, job_, *next, 0, kPanel);
      fetch_keys(queue, job_, *next, {0, (next->keys.begin / width + 1) * width});
    }
    int steps = 0;
    for (int row = 0; row < lanes_; row += kPanel) {
      const KeyRange keys = sight_.trim_closely(row, overlap(keys_of(task, row), seen));
      if (!is_empty(keys)) steps += steps_for(keys);
    }
    queue.spread_over(steps);
  }

  void plan_panel_fetches(const ForwardTask& task, int row, KeyRange keys, Visit visit) {
    if (!visit.opens && !visit.closes) return;
    FetchQueue& queue = lookahead_.for_panel;
    queue.clear();
    if (visit.closes && !task.partial)
      fetch_queries(queue, job_.a.out, job_, task, row, row + kPanel);
    if (visit.opens) fetch_queries(queue, job_.a.q, job_, task, row + kPanel, row + 2 * kPanel);
    queue.spread_over(steps_for(keys));
  }

  void open(const ForwardTask& task, int panel_row) {
    stages_[panel_row / kPanel] = Stage::open;
    const RowAddresses q = query_rows(job_.a.q, job_, task);
    for (int row = panel_row; row < panel_row + lanes_of(panel_row); row += kLanes) {
      pack_lanes(format_of(job_.a.q), q.of_lanes(rows_ + row).rows, staging_,
                 queries_ + lane_of(row, depth_));
      if (has_scales(job_.a.q_scale)) scale_queries(task, row);
      store(maxima_ + row, splat(kNoMaximum));
      store(sums_ + row, Vec{});
      started_[row / kLanes] = false;
    }
  }

  FMHA_NOINLINE void scale_queries(const ForwardTask& task, int row) {
    Real scales[kLanes];
    for (int i = 0; i < kLanes; ++i) scales[i] = query_scale(job_, task, rows_[row + i]);
    scale_vectors(queries_ + lane_of(row, depth_), depth_, kPanel, load(scales));
  }

  void attend(const Panel& panel, int panel_row, Strip strip) {
    const int row = panel_row + strip.lane();
    Real* const scores = scores_.data(strip);
    const Real* const queries = queries_ + lane_of(row, depth_);
    alignas(Vec) Real keep[kPanel];
    weigh(panel, strip, keys_.dots(strip.begin, strip.end, queries, scores, strip.vectors),
          {.maxima = maxima_ + row, .sums = sums_ + row, .keep = keep});
    if (job_.dropout.is_on()) {
      dropout_.draw(panel);
      dropout_.apply(strip, row, scores);
    }
    // A strip that has accumulated nothing yet is overwritten, which saves clearing it.
    bool accumulates = false;
    for (int v = 0; v < strip.vectors; ++v) accumulates |= started_[row / kLanes + v];
    for (int v = 0; v < strip.vectors; ++v) {
      if (accumulates) clear_if_unstarted(row + v * kLanes);
      started_[row / kLanes + v] = true;
    }
    multiply(values_.sums(strip.begin, strip.end, scores, outputs_ + lane_of(row, channels_),
                          strip.vectors, accumulates ? keep : nullptr),
             lookahead_);
  }

  void weigh(const Panel& panel, Strip strip, const Product& dots, const RunningRows& rows) {
    with_constant<kPanelVectors>(strip.vectors, [&]<int vectors>() {
      if constexpr (kWeighsInChunks) {
        if (scores_.is_plain()) return chunked_.weigh<vectors>(dots, rows, lookahead_);
      }
      alignas(Vec) Real raised[vectors * kLanes];
      for (int lane = 0; lane < vectors * kLanes; lane += kLanes)
        store(raised + lane, load(rows.maxima + lane));
      score_strip(scores_, panel, strip, dots, raised, lookahead_);
      weigh_strip<vectors>(softmax_, scores_.data(strip), strip.keys(), raised, rows);
    });
  }

  void clear_if_unstarted(int row) {
    if (started_[row / kLanes]) return;
    Real* outputs = outputs_ + lane_of(row, channels_);
    for (int i = 0; i < channels_; ++i) store(outputs + i * kPanel, Vec{});
  }

  void close(const ForwardTask& task, int panel_row) {
    stages_[panel_row / kPanel] = Stage::closed;
    const Results results(job_, task, softmax_);
    for (int row = panel_row; row < panel_row + lanes_of(panel_row); row += kLanes) {
      clear_if_unstarted(row);
      const int count = lesser(kLanes, task.rows - row);
      char* targets[kLanes];
      for (int i = 0; i < count; ++i) targets[i] = results.values(row + i, rows_[row + i]);
      const Vec reference = softmax_.raised(load(maxima_ + row), kLoweredBits);
      const Vec factor = results.close(row, rows_ + row, count, reference, load(sums_ + row));
      with_element(results.format.dtype, [&]<class Element>() {
        unpack_lanes<Element>(results.format, outputs_ + lane_of(row, channels_), factor, targets,
                              count);
      });
    }
  }

  const ForwardJob& job_;
  const Scoring scoring_;
  const Softmax softmax_;
  const int depth_, channels_;
  Row* const rows_;
  Stage* const stages_;  // for each panel
  bool* const started_;
  Real *const maxima_, *const sums_, *const staging_, *const queries_, *const outputs_;
  TiledSight sight_;
  DottedBlock keys_;
  WeighedBlock values_;
  DropoutMask dropout_;
  ScorePanel scores_;
  ChunkedSoftmax chunked_;
  Lookahead lookahead_;
  int lanes_ = 0;  // the task's rows, rounded up to whole vectors
};

}  // namespace fmha::cpu::FMHA_VARIANT
