// From a warp's fragments to a gradient of 16-bit elements with aligned rows.
#pragma once

#include "gradients/jobs.cuh"

namespace fmha::cuda::gradients {

// Word j of a quad's lane c trades places with word c of lane j.
FMHA_DEVICE void transpose_in_quad(uint32_t (&x)[4]) {
#pragma unroll
  for (int step = 1; step < 4; step *= 2) {
    const bool is_upper = lane() & step;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i & step) continue;
      const uint32_t other = __shfl_xor_sync(kAllLanes, is_upper ? x[i] : x[i + step], step);
      x[i] = is_upper ? other : x[i];
      x[i + step] = is_upper ? x[i + step] : other;
    }
  }
}

// A warp's 16 tokens, and the channels from `channel` on.
struct Destination {
  const fmha_tensor& tensor;
  const Stored& stored;
  int head, token, channel;
};

// Each lane writes whole pieces of 16 bytes: two rows of one in every four.
template <class T, int N>
FMHA_DEVICE void store_fragment(const float (&sums)[N], float factor, const Destination& to) {
  const fmha_tensor& t = to.tensor;
  const int token = to.token + first_row() + lane() % 2 * 8;
  const int channel = to.channel + lane() / 2 % 2 * 8;
  const int channels = token < to.stored.length ? int(t.shape[3]) - channel : 0;
  T* row = static_cast<T*>(t.data) + to.stored.offset(t, to.head, token) + channel;
#pragma unroll
  for (int i = 0; i < N; i += 8) {
    uint32_t x[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      x[j] = pack<T>(factor * sums[i + 2 * j], factor * sums[i + 2 * j + 1]);
    }
    transpose_in_quad(x);
    if (2 * i < channels) *reinterpret_cast<uint4*>(row + 2 * i) = {x[0], x[1], x[2], x[3]};
  }
}

}  // namespace fmha::cuda::gradients
