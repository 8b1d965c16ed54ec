// dbias, in a pass of its own: a task visits every score that its box of dbias is the sum of, in a
// fixed order, so that no sum is shared among threads.
#pragma once

#include "backward/score_gradients.hpp"

namespace fmha::cpu::FMHA_VARIANT {

class BiasGradient {
 public:
  BiasGradient(const BackwardJob& job, Arena& arena)
      : job_(job),
        dbias_(job.b.dbias),
        heads_(sums_over(1) ? 1 : int(job.group)),
        width_(job.tile.columns),
        panel_(arena.take((width_ + kLanes) * kPanel)),
        turned_(arena.take(kLanes * width_)),
        sums_(arena.take<double>(greater(heads_, job.tile.rows) * int64_t{width_})),
        scores_(job, arena) {}

  void run(const BiasTask& box, const BiasTask*) {
    const fmha_attention& a = job_.a;
    std::memset(sums_, 0, box.positions * heads_ * width_ * sizeof(double));
    const int64_t sequences = job_.group == 0 ? 0 : sums_over(0) ? a.sequences : 1;
    for (int64_t index = box.sequence; index < box.sequence + sequences; ++index) {
      const Sequence sequence = sequence_at(a, index);
      for (int64_t head = 0; head < (sums_over(1) ? a.k.shape[1] : 1); ++head) {
        if (!add_head(box, sequence, box.kv_head + head)) return;
      }
    }
    write(box);
  }

 private:
  bool sums_over(int axis) const { return dbias_.shape[axis] == 1; }

  // False if it was interrupted.
  bool add_head(const BiasTask& box, const Sequence& sequence, int64_t kv_head) {
    const int64_t group = job_.group, length = sequence.q.length;
    const int64_t end =
        group * (sums_over(2) ? length : lesser(length, box.first_position + box.positions));
    for (int64_t first = box.first_position * group; first < end; first += job_.tile.rows) {
      const int rows = int(lesser<int64_t>(job_.tile.rows, end - first));
      KeyRange keys =
          keys_of_positions(job_.a, sequence, first / group, ceil_div(first + rows, group));
      if (!sums_over(3)) keys = overlap(keys, box.keys);
      if (is_empty(keys)) continue;
      const Task task{sequence, kv_head, first, rows, keys};
      scores_.start(task);
      const int64_t origin = sums_over(3) ? keys.begin / width_ * width_ : box.keys.begin;
      for (int64_t key = origin; key < keys.end; key += width_) {
        if (job_.call->interrupted(job_.call)) return false;
        scores_.start_block(key, scores_.sight().in_block(key));
        for (int row = 0; row < rows; row += kPanel) {
          scores_.for_each_strip(task, row, [&](const Panel& panel, Strip strip) {
            add_strip(box, panel, row, strip);
          });
        }
      }
    }
    return true;
  }

  FMHA_NOINLINE void add_strip(const BiasTask& box, const Panel& panel, int panel_row,
                               Strip strip) {
    scores_.multiply_out(panel, strip);
    Real* const gradients = panel_;
    char* turned[kLanes];
    for (int i = 0; i < kLanes; ++i) turned[i] = reinterpret_cast<char*>(turned_ + i * width_);
    for (int v = strip.first_vector; v < strip.first_vector + strip.vectors; ++v) {
      scores_.differentiate<Stage::logits, 1>(
          panel_row, {v, 1, strip.begin, strip.end},
          [=](int key, int, const KeyPair& pair) FMHA_INLINE_LAMBDA {
            store(gradients + key * kPanel, pair.gradients[0]);
            store(gradients + (key + 1) * kPanel, pair.gradients[1]);
          });
      const int count = lesser(kLanes, panel.task.rows - panel_row - v * kLanes);
      unpack_lanes<Real>({kRealDtype, strip.keys(), 1}, gradients + strip.begin * kPanel, splat(1),
                         turned, count);
      for (int i = 0; i < count; ++i) {
        const Row row = panel.rows[v * kLanes + i];
        const int64_t position = sums_over(2) ? 0 : row.index - box.first_position;
        double* const sums = sums_of(position, sums_over(1) ? 0 : row.head) + strip.begin;
        const Real* const terms = turned_ + i * width_;
        const int keys = strip.keys();
#pragma omp simd
        for (int j = 0; j < keys; ++j) sums[j] += terms[j];
      }
    }
  }

  double* sums_of(int64_t position, int head) const {
    return sums_ + (position * heads_ + head) * width_;
  }

  void write(const BiasTask& box) {
    const RowFormat format{dbias_.dtype, int(box.keys.end - box.keys.begin), dbias_.stride[3]};
    Real* const values = turned_;
    for (int head = 0; head < heads_; ++head) {
      for (int64_t position = 0; position < box.positions; ++position) {
        double* const sums = sums_of(position, head);
        for (int j = 1; sums_over(3) && j < width_; ++j) sums[0] += sums[j];
#pragma omp simd
        for (int j = 0; j < format.padded(); ++j) values[j] = Real(sums[j]);
        write_any_row(format,
                      address_of(dbias_, box.sequence, box.kv_head * heads_ + head,
                                 box.first_position + position, box.keys.begin),
                      values);
      }
    }
  }

  const BackwardJob& job_;
  const fmha_tensor& dbias_;
  const int heads_, width_;
  Real *const panel_, *const turned_;
  double* const sums_;  // where dbias has one key, a row's columns are summed last
  ScoreGradients scores_;
};

}  // namespace fmha::cpu::FMHA_VARIANT
