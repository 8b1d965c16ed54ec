// Narrows and stores a tile of the output.
#pragma once

// clang-format off: CK's headers depend on this order.
#include "shared/device/ck_config.hpp"
#include <ck_tile/ops/epilogue/default_2d_epilogue.hpp>
// clang-format on

namespace fmha::ck::forward {

// Rounded weights can add up to more than 1, which must not take a mean of finite values to
// infinity. Only float16 comes near its limit.
template <typename T>
struct MeanEpilogue
    : ck_tile::Default2DEpilogue<ck_tile::Default2DEpilogueProblem<float, T, kPadded, kPadded>> {
  template <typename Window, typename Tile>
  __device__ void operator()(Window& out, Tile means, std::nullptr_t) const {
    if constexpr (std::is_same_v<T, ck_tile::fp16_t>) {
      constexpr float kLargest = 65504;
      // The added term is too small to count, unless it brings back an infinity or a NaN.
      ck_tile::tile_elementwise_inout(
          [](float& x) {
            x = __builtin_fmaf(x, 0x1p-40f, __builtin_amdgcn_fmed3f(x, -kLargest, kLargest));
          },
          means);
    }
    MeanEpilogue::Default2DEpilogue::operator()(out, means, nullptr);
  }
};

}  // namespace fmha::ck::forward
