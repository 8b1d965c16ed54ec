// Which keys a task's rows may see, by their ranges and the mask's summary. With it a task steps
// from one visible block to the next, whatever lies between.
#pragma once

#include "shared/arena.hpp"
#include "shared/effects.hpp"
#include "simd/product.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// Whether there is anything to go by but the lengths and the window.
FMHA_INLINE bool may_skip_blocks(const AttentionJob& job) {
  return present(job.a.key_ranges) || job.mask_summary.effects;
}

// Of all of a task's rows.
struct Sight {
  const RangeOutline* ranges = nullptr;  // null without key ranges
  Effects mask;

  Sight() = default;
  FMHA_INLINE Sight(const AttentionJob& job, const Task& task, const Row* rows,
                    const RangeOutline* outline)
      : ranges(present(job.a.key_ranges) ? outline : nullptr),
        mask(job.a.mask, job.mask_summary, job, task, rows[0], rows[task.rows - 1]) {}

  // The first of `keys` that a row may see, or else their end.
  FMHA_INLINE int64_t first_of(KeyRange keys) const {
    const KeyRange seen = mask.from_first_shown(ranges ? ranges->trim(keys) : keys);
    return is_empty(seen) ? keys.end : seen.begin;
  }

  // The one after the last, or else their start.
  FMHA_INLINE int64_t end_of(KeyRange keys) const {
    const KeyRange seen = mask.to_last_shown(ranges ? ranges->trim(keys) : keys);
    return is_empty(seen) ? keys.begin : seen.end;
  }
};

// Of a task that goes panel by panel.
class TiledSight {
 public:
  TiledSight(const AttentionJob& job, Arena& arena)
      : job_(job),
        has_ranges_(present(job.a.key_ranges)),
        skips_(may_skip_blocks(job)),
        outlines_(arena.take<RangeOutline>(has_ranges_ ? 1 + job.tile.rows / kPanel : 0)) {}

  void start(const Task& task, const Row* rows, int lanes) {
    task_ = &task, rows_ = rows, lanes_ = lanes, keys_ = task.keys;
    if (!skips_ || task.rows == 0) return;
    for (int row = 0; has_ranges_ && row < lanes; row += kPanel) {
      RangeOutline& panel = outlines_[1 + row / kPanel];
      panel.survey(job_, task, rows + row, lesser(kPanel, lanes - row));
      if (row == 0) *outlines_ = panel;
      outlines_->add(panel);
    }
    whole_ = Sight(job_, task, rows, outlines_);
  }

  // Null without key ranges.
  const RangeOutline* ranges_of(int panel_row) const {
    return has_ranges_ ? outlines_ + 1 + panel_row / kPanel : nullptr;
  }

  KeyRange trim(int panel_row, KeyRange keys) const {
    return has_ranges_ ? ranges_of(panel_row)->trim(keys) : keys;
  }

  // As `trim`, and by the mask's summary too. For estimates.
  FMHA_INLINE KeyRange trim_closely(int panel_row, KeyRange keys) const {
    keys = trim(panel_row, keys);
    if (!job_.mask_summary.effects) return keys;
    const Effects mask(job_.a.mask, job_.mask_summary, job_, *task_, rows_[panel_row],
                       rows_[lesser(panel_row + kPanel, lanes_) - 1]);
    return mask.to_last_shown(mask.from_first_shown(keys));
  }

  // About how much of the task's rows by `keys` is computed, if not for windows.
  float share_of(KeyRange keys) const {
    if (!skips_) return 1;
    int64_t seen = 0;
    for (int row = 0; row < lanes_; row += kPanel) {
      const KeyRange own = trim_closely(row, keys);
      if (!is_empty(own)) seen += own.end - own.begin;
    }
    return float(seen) / float(ceil_div(lanes_, kPanel) * (keys.end - keys.begin));
  }

  // These give what the task may see of one block, or nothing: of the block that starts at `first`,
  // of the first such block from there on, and of the last before it.
  FMHA_INLINE KeyRange in_block(int64_t first) const {
    const KeyRange block = overlap(keys_, {first, first + job_.tile.columns});
    if (is_empty(block)) return {};
    if (!skips_) return block;
    const int64_t begin = whole_.first_of(block);
    if (begin == block.end) return {};
    // In whole words, so that what is packed beside a row's keys does not depend on the other rows.
    const int64_t end = whole_.end_of({begin, block.end});
    return overlap(block, {begin & -kKeysPerWord, round_up(end, kKeysPerWord)});
  }

  FMHA_INLINE KeyRange next_from(int64_t first) const {
    for (int64_t key = greater(first, keys_.begin); key < keys_.end;
         key = first + job_.tile.columns) {
      first = start_of_block(skips_ ? whole_.first_of({key, keys_.end}) : key);
      if (const KeyRange seen = in_block(first); !is_empty(seen)) return seen;
    }
    return {};
  }

  FMHA_INLINE KeyRange last_before(int64_t first) const {
    for (int64_t end = lesser(first, keys_.end); end > keys_.begin; end = first) {
      first = start_of_block((skips_ ? whole_.end_of({keys_.begin, end}) : end) - 1);
      if (const KeyRange seen = in_block(first); !is_empty(seen)) return seen;
    }
    return {};
  }

  int64_t start_of_block(int64_t key) const {
    return key < job_.tile.columns ? 0 : key - key % job_.tile.columns;
  }

 private:
  const AttentionJob& job_;
  const bool has_ranges_, skips_;
  RangeOutline* const outlines_;  // of the task, then of each panel
  const Task* task_ = nullptr;
  const Row* rows_ = nullptr;
  int lanes_ = 0;
  Sight whole_;
  KeyRange keys_{};
};

}  // namespace fmha::cpu::FMHA_VARIANT
