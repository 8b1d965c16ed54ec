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
    for (Pairs& pairs : filled_) pairs = 0;
    begin_ = kMaxBlockKeys, end_ = 0;
  }

  // Notes a strip that has been stored.
  void note(int panel_row, Strip strip) {
    for (int v = 0; v < strip.vectors; ++v)
      filled_[(panel_row + strip.lane()) / kLanes + v] |= pairs_of(strip.begin, strip.end);
    begin_ = lesser(begin_, strip.begin), end_ = greater(end_, strip.end);
  }

  // Calls action(Patch) for patches that cover all that was stored, with zeros in the rest of them.
  template <class Action>
  FMHA_INLINE void for_each_patch(Action action) {
    Patch patch{};
    for (int key = begin_; key < end_;) {
      const Patch next = complete(key, lesser(end_, (key | (kGrain - 1)) + 1));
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

  // A bit for each even key of the block and the next.
  using Pairs = __uint128_t;
  static_assert(kMaxBlockKeys == 2 * 8 * sizeof(Pairs));
  FMHA_INLINE static Pairs pairs_of(int begin, int end) {
    return ~Pairs{0} >> (kMaxBlockKeys - (end - begin)) / 2 << begin / 2;
  }

  Patch complete(int begin, int end) {
    const Pairs wanted = pairs_of(begin, end);
    int first = 0, last = kVectors;
    while (first < last && !(filled_[first] & wanted)) ++first;
    while (first < last && !(filled_[last - 1] & wanted)) --last;
    const Patch patch{begin, end, first * kLanes & -kRowGrain,
                      int(round_up(last * kLanes, kRowGrain))};
    for (int row = patch.first_row; row < patch.end_row; row += kLanes) {
      auto missing = uint32_t((wanted & ~filled_[row / kLanes]) >> begin / 2);
      for (; missing; missing &= missing - 1) {
        const int key = begin + 2 * __builtin_ctz(missing);
        store_operands_along(weights + place(key, row), kPitch, Vec{}, Vec{});
        store_operands_along(gradients + place(key, row), kPitch, Vec{}, Vec{});
      }
    }
    return patch;
  }

  Pairs filled_[kVectors];
  int begin_, end_;  // of all the strips
};

}  // namespace fmha::cpu::FMHA_VARIANT
