#pragma once

#include "gradients/jobs.cuh"
#include "sm80/shared/tile.cuh"

namespace fmha::cuda::sm80::backward {

using namespace gradients;

// Starts to copy a tile of tokens from `first` on. What lies past the sequence becomes zero.
template <class T, int kWarps, int kRows, int kColumns>
FMHA_DEVICE void load_tokens(Tile<kRows, kColumns> tile, const fmha_tensor& t, const Stored& stored,
                             int head, int first, int channel = 0) {
  const T* origin = static_cast<const T*>(t.data) + stored.offset(t, head, first) + channel;
  tile.template fill<kWarps>(stored.length - first, int(t.shape[3]) - channel, origin, 0,
                             2 * t.stride[2]);
}

}  // namespace fmha::cuda::sm80::backward
