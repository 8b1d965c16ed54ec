// The weights and score gradients of a band of rows against a block of keys, as the broadcast side
// of the products for dv and dk: a row for each key, along which those products sum.
#pragma once

#include "backward/score_gradients.hpp"

namespace fmha::cpu::FMHA_VARIANT {

class Band {
 public:
  static constexpr int kPitch = pitch_for(kBandRows / kPerOperand);

  // Some keys, and the band's rows between which lie all that see them.
  struct Patch {
    int begin, end, first_row, end_row;
  };

  Band(const BackwardJob& job, Arena& arena)
      : weights(arena.take(job.tile.columns * kPitch)),
        gradients(arena.take(job.tile.columns * kPitch)) {}

  Real *const weights, *const gradients;

  FMHA_INLINE static int64_t place(int64_t key, int row) {
    return key * kPitch + row / kPerOperand;
  }

  void clear() {
    for (Keys& keys : filled_) keys = kNoKeys;
    all_ = kNoKeys;
  }

  // Notes a strip that has been stored. The strips that share a vector adjoin.
  void note(int panel_row, Strip strip) {
    for (int v = 0; v < strip.vectors; ++v)
      filled_[(panel_row + strip.lane()) / kLanes + v].add(strip);
    all_.add(strip);
  }

  // Calls action(Patch) for patches that cover all that was stored, with zeros in the rest of them.
  template <class Action>
  FMHA_INLINE void for_each_patch(Action action) {
    Patch patch{};
    for (int key = all_.begin; key < all_.end;) {
      const Patch next = complete(key, lesser(all_.end, (key | (kGrain - 1)) + 1));
      if (next.first_row != patch.first_row || next.end_row != patch.end_row) {
        if (patch.first_row < patch.end_row) action(patch);
        patch = next;
      }
      key = patch.end = next.end;
    }
    if (patch.first_row < patch.end_row) action(patch);
  }

 private:
  // Patches are cut at multiples of this many keys.
  static constexpr int kGrain = greater(16, kKeyStep);
  static constexpr int kVectors = kBandRows / kLanes, kRowGrain = greater(kLanes, kDepthStep);

  struct Keys {
    int begin, end;

    void add(Strip strip) { begin = lesser(begin, strip.begin), end = greater(end, strip.end); }
    bool meets(int from, int to) const { return begin < to && from < end; }
  };
  static constexpr Keys kNoKeys{kMaxBlockKeys, 0};

  Patch complete(int begin, int end) {
    int first = 0, last = kVectors;
    while (first < last && !filled_[first].meets(begin, end)) ++first;
    while (first < last && !filled_[last - 1].meets(begin, end)) --last;
    const Patch patch{begin, end, first * kLanes & -kRowGrain,
                      int(round_up(last * kLanes, kRowGrain))};
    for (int row = patch.first_row; row < patch.end_row; row += kLanes) {
      const Keys filled = filled_[row / kLanes];
      if (filled.begin <= begin && end <= filled.end) continue;
      for (int key = begin; key < end; key += 2) {
        if (filled.meets(key, key + 2)) continue;
        store_operands_along(weights + place(key, row), kPitch, Vec{}, Vec{});
        store_operands_along(gradients + place(key, row), kPitch, Vec{}, Vec{});
      }
    }
    return patch;
  }

  Keys filled_[kVectors], all_;
};

}  // namespace fmha::cpu::FMHA_VARIANT
