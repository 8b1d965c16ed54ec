// Moving values across lanes: transposes and reductions.
#pragma once

#include "simd/vector.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// Seeing both as runs of `run` lanes, swaps the odd runs of `a` with the even runs of `b`.
template <int run, int... lane>
FMHA_INLINE void exchange(Vec& a, Vec& b, std::integer_sequence<int, lane...>) {
  const Vec even = __builtin_shufflevector(a, b, (lane & run ? kLanes + lane - run : lane)...);
  b = __builtin_shufflevector(a, b, (lane & run ? kLanes + lane : lane + run)...);
  a = even;
}

template <int run = 1>
FMHA_INLINE void transpose(Vec (&square)[kLanes]) {
  FMHA_UNROLL for (int i = 0; i < kLanes; ++i) {
    if (!(i & run)) exchange<run>(square[i], square[i | run], EachLane{});
  }
  if constexpr (2 * run < kLanes) transpose<2 * run>(square);
}

template <int run, int... lane>
FMHA_INLINE Vec swap_runs(Vec a, std::integer_sequence<int, lane...>) {
  return __builtin_shufflevector(a, a, (lane ^ run)...);
}

// In each run of four lanes, the sums of a's two pairs and then of b's. These shuffles are cheaper
// than exchange<1>'s.
template <int... lane>
FMHA_INLINE Vec pair_sums(Vec a, Vec b, std::integer_sequence<int, lane...>) {
  constexpr auto first = [](int i) { return (i & 2 ? kLanes : 0) + (i & ~3) + 2 * (i & 1); };
  return __builtin_shufflevector(a, b, first(lane)...) +
         __builtin_shufflevector(a, b, (first(lane) + 1)...);
}

// Lane i of the result is the sum of the lanes of parts[i % count]. Spoils the parts.
template <int count, int run = 1>
FMHA_INLINE Vec lane_sums(Vec* parts) {
  if constexpr (run == kLanes) {
    return parts[0];
  } else if constexpr (run == 1 && count % 4 == 0 && sizeof(Real) == 4) {
    FMHA_UNROLL for (int i = 0; i < count; i += 4) {
      parts[i] = pair_sums(pair_sums(parts[i], parts[i + 1], EachLane{}),
                           pair_sums(parts[i + 2], parts[i + 3], EachLane{}), EachLane{});
    }
    return lane_sums<count, 4>(parts);
  } else {
    if constexpr (run >= count) parts[0] += swap_runs<run>(parts[0], EachLane{});
    FMHA_UNROLL for (int i = 0; i + run < count; i += 2 * run) {
      exchange<run>(parts[i], parts[i + run], EachLane{});
      parts[i] += parts[i + run];
    }
    return lane_sums<count, 2 * run>(parts);
  }
}

template <int run = 1>
FMHA_INLINE Vec largest_lane(Vec a) {
  if constexpr (run == kLanes) {
    return a;
  } else {
    return largest_lane<2 * run>(max(a, swap_runs<run>(a, EachLane{})));
  }
}

}  // namespace fmha::cpu::FMHA_VARIANT
