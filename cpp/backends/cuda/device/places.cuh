// How a thread's scores `s` lie among rows and keys. Score i is in the thread's row number
// `row(i)`, which is kRowStep * row(i) rows on from that of s[0], and `column(i)` keys on.
#pragma once

#include "device/fragment.cuh"

namespace fmha::cuda {

// As in a fragment,
struct InFragment {
  static constexpr int kRowStep = 8;
  static constexpr bool kInPairs = true;  // of neighbouring keys
  static FMHA_DEVICE constexpr int row(int i) { return row_of(i); }
  static FMHA_DEVICE constexpr int column(int i) { return column_of(i); }
};

// in a fragment whose rows are keys,
struct InTransposedFragment {
  static constexpr int kRowStep = 1;
  static constexpr bool kInPairs = false;
  static FMHA_DEVICE constexpr int row(int i) { return column_of(i); }
  static FMHA_DEVICE constexpr int column(int i) { return 8 * row_of(i); }
};

// or along neighbouring rows, kCount in each at even steps.
template <int kCount, int kStep>
struct AlongRows {
  static constexpr int kRowStep = 1;
  static constexpr bool kInPairs = false;
  static FMHA_DEVICE constexpr int row(int i) { return i / kCount; }
  static FMHA_DEVICE constexpr int column(int i) { return i % kCount * kStep; }
};

// The scores from number kFirst on. Rows and keys still count from s[0].
template <class Places, int kFirst>
struct From : Places {
  static FMHA_DEVICE constexpr int row(int i) { return Places::row(kFirst + i); }
  static FMHA_DEVICE constexpr int column(int i) { return Places::column(kFirst + i); }
};

// Where s[0] lies. Rows and keys count within the sequence.
struct Corner {
  int sequence, head, row, key;
};

}  // namespace fmha::cuda
