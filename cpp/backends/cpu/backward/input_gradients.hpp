// dq, dk and dv in five products. Up to a tile of rows stays packed while blocks of keys pass.
#pragma once

#include "backward/fetches.hpp"
#include "backward/key_gradient.hpp"

namespace fmha::cpu::FMHA_VARIANT {

class InputGradients {
 public:
  InputGradients(const BackwardJob& job, Arena& arena)
      : job_(job),
        depth_(sums_per_row(job)),
        dk_width_(KeyGradient::sums_per_key(job.b.dk)),
        key_width_(dk_width_ + KeyGradient::sums_per_key(job.b.dv)),
        packed_(arena.take<bool>(job.tile.rows / kBandRows)),
        operands_(arena.take(job.tile.columns / kPerOperand * kPanel)),
        own_row_sums_(arena.take(job.tile.rows * depth_)),
        scores_(job, arena),
        keys_(job, job.a.k, arena),
        band_(job, arena),
        dk_(job, job.b.dk, job.a.q, saturate(job.a.scale), arena),
        dv_(job, job.b.dv, job.b.dout, job.dropout.scale<Real>(), arena),
        own_key_sums_(arena.take(job.own_keys * key_width_)) {}

  static SumBytes sum_bytes(const BackwardJob& job) {
    const int64_t key = KeyGradient::sums_per_key(job.b.dk) + KeyGradient::sums_per_key(job.b.dv);
    return {sums_per_row(job) * int64_t{sizeof(Real)}, key * int64_t{sizeof(Real)}};
  }

  void run(const BackwardTask& whole, const BackwardTask* next) {
    for (Task task = tile_at(whole, whole.first_row);; task = upcoming_) {
      const int64_t end = task.first_row + task.rows;
      upcoming_ = end < whole.end_row ? tile_at(whole, end)
                  : next              ? tile_at(*next, next->first_row)
                                      : Task{};
      if (!run_tile(whole, task) || end == whole.end_row) return;
    }
  }

 private:
  static int sums_per_row(const BackwardJob& job) {
    return present(job.b.dq) ? format_of(job.b.dq).padded() : 0;
  }

  Task tile_at(const BackwardTask& whole, int64_t row) const {
    const int64_t end = lesser(whole.end_row, row + job_.tile.rows);
    const KeyRange seen =
        keys_of_positions(job_.a, whole.sequence, row / job_.group, ceil_div(end, job_.group));
    return {whole.sequence, whole.kv_head, row, int(end - row),
            row < end ? overlap(whole.keys, seen) : KeyRange{}};
  }

  // False if it was interrupted.
  bool run_tile(const BackwardTask& whole, const Task& task) {
    const bool is_first = task.first_row == whole.first_row;
    const bool is_last = task.first_row + task.rows == whole.end_row;
    auto* const shared = reinterpret_cast<Real*>(whole.of_rows.shared);
    row_sums_ = shared ? shared + (task.first_row - whole.first_row) * depth_ : own_row_sums_;
    if (whole.of_rows.opens)
      std::memset(row_sums_, 0, round_up(task.rows, kPanel) * depth_ * sizeof(Real));
    scores_.start(task);
    std::memset(packed_, 0, job_.tile.rows / kBandRows);

    const bool opens = is_first && whole.of_keys.opens, closes = is_last && whole.of_keys.closes;
    const TiledSight& sight = scores_.sight();
    const int64_t width = job_.tile.columns, origin = sight.start_of_block(whole.keys.begin);
    // Sums that are opened or closed need a visit even where no row sees their keys.
    const bool visits_all = opens || closes;
    KeyRange seen = sight.last_before(task.keys.end);
    const int64_t last_end = seen.end;
    for (int64_t end = visits_all ? whole.keys.end : seen.end; end > whole.keys.begin;) {
      if (!(is_first && end == whole.keys.end) && job_.call->interrupted(job_.call)) return false;
      const int64_t first = sight.start_of_block(end - 1);
      Real* sums = reinterpret_cast<Real*>(whole.of_keys.shared);
      if (!sums) sums = own_key_sums_;
      // A block that is finished at once leaves its place in the cache to the next.
      if (!(opens && closes)) sums += (first - origin) * key_width_;
      const KeyRange block = overlap(whole.keys, {first, end});
      if (opens) {
        dk_.clear(first, block, sums);
        dv_.clear(first, block, sums + width * dk_width_);
      }
      if (seen.end > first) {
        seen_ = seen, seen = sight.last_before(first);
        FetchQueue& queue = scores_.lookahead.for_block;
        queue.clear();
        if (!opens && !is_empty(seen)) fetch_sums(queue, seen, first, sums);
        plan_fetches(queue, job_,
                     {task, seen_, seen, sight.share_of(seen_), seen_.end == last_end, closes,
                      whole.of_rows.closes},
                     upcoming_);
        add_block(task, first, sums);
      }
      if (closes) {
        dk_.write(whole, first, block, sums);
        dv_.write(whole, first, block, sums + width * dk_width_);
      }
      end = visits_all ? first : seen.end;
    }
    if (whole.of_rows.closes && depth_ > 0) write_rows(task);
    return true;
  }

  // Those of `keys`, given those of the block that starts at key `first`.
  void fetch_sums(FetchQueue& queue, KeyRange keys, int64_t first, const Real* sums) const {
    const int64_t start = scores_.sight().start_of_block(keys.begin);
    sums += (start - first) * key_width_;
    dk_.fetch(queue, start, keys, sums);
    dv_.fetch(queue, start, keys, sums + job_.tile.columns * dk_width_);
  }

  void add_block(const Task& task, int64_t first, Real* sums) {
    scores_.start_block(first, seen_);
    has_keys_ = false;
    for (int band_row = 0; band_row < task.rows; band_row += kBandRows) {
      const int rows = lesser(kBandRows, task.rows - band_row);
      band_.clear();
      for (int row = band_row; row < band_row + rows; row += kPanel) {
        scores_.for_each_strip(
            task, row, [&](const Panel& panel, Strip strip) { add_strip(panel, row, strip); });
      }
      band_.for_each_patch([&](Band::Patch patch) {
        if (bool& packed = packed_[band_row / kBandRows]; !packed) {
          dv_.pack(task, scores_.rows(), band_row);
          dk_.pack(task, scores_.rows(), band_row);
          packed = true;
        }
        dk_.add(band_.gradients, patch, band_row, rows, sums, scores_.lookahead);
        dv_.add(band_.weights, patch, band_row, rows, sums + job_.tile.columns * dk_width_,
                scores_.lookahead);
      });
    }
  }

  FMHA_NOINLINE void add_strip(const Panel& panel, int panel_row, Strip strip) {
    scores_.multiply_out(panel, strip);
    with_constant<kPanelVectors>(strip.vectors,
                                 [&]<int vectors>() { store_strip<vectors>(panel_row, strip); });
    band_.note(panel_row % kBandRows, strip);
    if (depth_ == 0) return;
    if (!has_keys_) {
      keys_.pack(panel.task, panel.first_key, seen_);
      has_keys_ = true;
    }
    Product product = keys_.sums(
        strip.begin, strip.end, operands_ + strip.begin / kPerOperand * kPanel + strip.lane(),
        row_sums_ + lane_of(panel_row + strip.lane(), depth_), strip.vectors, kKeepAll.lanes);
    product.run = product.depth;
    multiply(product, scores_.lookahead);
  }

  template <int vectors>
  FMHA_NOINLINE void store_strip(int panel_row, Strip strip) {
    const int64_t corner = Band::place(0, panel_row % kBandRows + strip.lane());
    Real *const weights = band_.weights + corner, *const gradients = band_.gradients + corner;
    Real* const operands = operands_ + strip.lane();
    scores_.differentiate<Stage::before_cap, vectors>(
        panel_row, strip, [=](int64_t key, int v, const KeyPair& pair) FMHA_INLINE_LAMBDA {
          const int64_t at = Band::place(key, v * kLanes);
          store_operands_along(weights + at, Band::kPitch, pair.weights[0], pair.weights[1]);
          store_operands_along(gradients + at, Band::kPitch, pair.gradients[0], pair.gradients[1]);
          store_operands(operands + key * (kPanel / kPerOperand) + v * kLanes, pair.gradients[0],
                         pair.gradients[1]);
        });
  }

  void write_rows(const Task& task) {
    const RowFormat format = format_of(job_.b.dq);
    const RowAddresses dq = query_rows(job_.b.dq, job_, task);
    for (int row = 0; row < task.rows; row += kLanes) {
      with_element(format.dtype, [&]<class Element>() {
        unpack_lanes<Element>(format, row_sums_ + lane_of(row, depth_),
                              splat(saturate(job_.a.scale)), dq.of_lanes(scores_.rows() + row).rows,
                              lesser(kLanes, task.rows - row));
      });
    }
  }

  const BackwardJob& job_;
  const int depth_, dk_width_, key_width_;  // the sums for a row, for a key's dk, and for a key
  bool* const packed_;                      // for each band
  Real *const operands_, *const own_row_sums_;
  ScoreGradients scores_;
  WeighedBlock keys_;
  Band band_;
  KeyGradient dk_, dv_;
  Real* const own_key_sums_;
  Task upcoming_;    // the next tile of rows; it has none if that is not known
  KeyRange seen_{};  // of the present block
  Real* row_sums_ = nullptr;
  bool has_keys_ = false;
};

}  // namespace fmha::cpu::FMHA_VARIANT
