// What one panel of queries sees of one block of keys. Keys that no row sees are never computed,
// and the scores of the others that a row does not see become -inf.
#pragma once

#include "shared/effects.hpp"
#include "shared/key_block.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// Some of a task's rows, one in each lane, against the block of keys that starts at `first_key`.
struct Panel {
  const Task& task;
  const Row* rows;
  int vectors;
  int64_t first_key;
  const RangeOutline* ranges;  // null without key ranges

  Row last_row() const { return rows[vectors * kLanes - 1]; }
};

// Some of a panel's vectors, against some keys counted from the start of the block.
struct Strip {
  int first_vector, vectors, begin, end;

  int lane() const { return first_vector * kLanes; }
  int keys() const { return greater(end - begin, 0); }
};

class Coverage {
 public:
  explicit Coverage(const AttentionJob& job) : job_(job) {}

  // Calls action(strip) for strips that cover what the panel sees of `keys`. The other functions
  // answer for that strip.
  template <class Action>
  FMHA_INLINE void for_each_strip(const Panel& panel, KeyRange keys, Action action) {
    const bool has_terms = present(job_.a.mask) || present(job_.a.bias);
    while (!is_empty(keys)) {
      const KeyRange run = has_terms ? first_run(panel, keys) : keys;
      if (is_empty(run)) return;
      Strips strips = {};
      cover(panel, run, strips);
      for (const Strip& strip : strips) {
        if (strip.keys() > 0) action(strip);
      }
      keys.begin = run.end;
    }
  }

  bool hides() const { return hides_; }
  bool reads_bias() const { return reads_bias_; }

  // The strip's keys that are sure to be seen by all its rows, counted as the strip's are.
  KeyRange clear_keys(const Panel& panel, Strip strip) const {
    if (reads_mask_ || reads_ranges_) return {strip.end, strip.end};
    const Row* const rows = panel.rows + strip.lane();
    const KeyRange clear =
        keys_in_every_window(job_.a, panel.task, rows[0], rows[strip.vectors * kLanes - 1]);
    const int64_t begin = clamp_to(clear.begin - panel.first_key, strip.begin, strip.end);
    return {begin, clamp_to(clear.end - panel.first_key, begin, strip.end)};
  }

  // For the vector at `lane`, whose score for the strip's first key is at `scores`.
  FMHA_NOINLINE void hide(Strip strip, int lane, Real* scores) const {
    for (int key = strip.begin; key < strip.end;) {
      const int end = lesser(strip.end, (key | 31) + 1);
      Lanes<uint64_t> bits;
      std::memcpy(&bits, bits_[key / kKeysPerWord] + lane, sizeof bits);
      const Words words = __builtin_convertvector(bits >> key % kKeysPerWord, Words);
      const Word all = Word((uint64_t{1} << (end - key)) - 1);
      if (bits_of((words & all) != all)) {
        Real* score = scores + (key - strip.begin) * kPanel;
        auto bit = Lanes<std::make_unsigned_t<Word>>{} + 1;
        for (int j = key; j < end; ++j, score += kPanel, bit += bit) {
          store(score, hide_unless(load(score), words, Words(bit)));
        }
      }
      key = end;
    }
  }

 private:
  using Strips = Strip[3];

  // Any of the strips may be left empty.
  FMHA_INLINE void cover(const Panel& panel, KeyRange keys, Strips& strips) {
    const int64_t first = panel.first_key;
    const int vectors = panel.vectors;
    const KeyRange steps = in_whole_steps(keys);
    strips[0] = {0, vectors, int(steps.begin - first), int(steps.end - first)};
    reads_ranges_ = panel.ranges && !panel.ranges->shows_all(steps);
    hides_ =
        reads_mask_ || reads_ranges_ ||
        !contains(keys_in_every_window(job_.a, panel.task, panel.rows[0], panel.last_row()), steps);
    if (!hides_) return;

    const int half = (vectors + 1) / 2, count = vectors * kLanes;
    Strip halves[2] = {{0, half, kMaxBlockKeys, 0}, {half, vectors - half, kMaxBlockKeys, 0}};
    for (int key = strips[0].begin & -kKeysPerWord; key < strips[0].end; key += kKeysPerWord) {
      uint64_t* bits = bits_[key / kKeysPerWord];
      survey_windows(job_.a, panel.task, panel.rows, count, keys, first + key, bits);
      if (reads_mask_) apply_mask(job_, panel.task, panel.rows, count, keys, first + key, bits);
      if (reads_ranges_)
        apply_ranges(job_, panel.task, panel.rows, count, *panel.ranges, first + key, bits);
      for (Strip& strip : halves) widen_to(strip, key, bits);
    }
    strips[0].begin = lesser(halves[0].begin, halves[1].begin);
    strips[0].end = greater(halves[0].end, halves[1].end);
    // Narrow strips are slower, so they must save some keys.
    if (kPanelVectors > 2 && 16 * (halves[0].keys() + halves[1].keys()) < 31 * strips[0].keys()) {
      narrow_to(halves, strips);
    }
  }

  // The first of `keys` that the summaries show, up to the next word that they hide. Notes which
  // arrays must be read for those.
  KeyRange first_run(const Panel& panel, KeyRange keys) {
    const Task& task = panel.task;
    const Row first = panel.rows[0], last = panel.last_row();
    const Effects of_mask(job_.a.mask, job_.mask_summary, job_, task, first, last),
        of_bias(job_.a.bias, job_.bias_summary, job_, task, first, last);
    KeyRange shown{keys.end, keys.begin};
    reads_mask_ = reads_bias_ = false;
    for (int64_t key = keys.begin & -kKeysPerWord; key < keys.end; key += kKeysPerWord) {
      const KeyRange word{key, key + kKeysPerWord};
      const int mask = of_mask.on(word), bias = of_bias.on(word);
      if (mask & bias & kShows) {
        reads_mask_ |= bool(mask & kAlters), reads_bias_ |= bool(bias & kAlters);
        shown = {lesser(shown.begin, key), word.end};
      } else if (!is_empty(shown)) {
        break;
      }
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
    if (kHasMatrixUnit || shared.keys() < kFewestSharedKeys) {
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

  const AttentionJob& job_;
  bool reads_mask_ = false, reads_bias_ = false, reads_ranges_ = false, hides_ = false;
  uint64_t bits_[kMaxBlockKeys / kKeysPerWord][kPanel];
};

}  // namespace fmha::cpu::FMHA_VARIANT
