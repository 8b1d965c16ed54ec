#pragma once

#include "device/numeric.cuh"

namespace fmha::cuda {

// The last of `count` sequences whose `first_tile` is no later than `tile`, or else 0.
template <class FirstTile>
FMHA_DEVICE int last_starting_by(int tile, int count, FirstTile first_tile) {
  int low = 0, high = count - 1;
  while (low < high) {
    const int middle = high - (high - low) / 2;
    if (first_tile(middle) <= tile) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

}  // namespace fmha::cuda
