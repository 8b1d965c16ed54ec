// From products to logits: scale, softcap, bias and ALiBi, in that order.
#pragma once

#include "device/fragment.cuh"
#include "device/problem.hpp"

namespace fmha::cuda {

// What the options need to know of one query row. A thread's two rows may differ in head.
struct RowOptions {
  int position;
  float slope;
  int64_t bias_offset;
};

// `row` must lie inside the sequence: clamp the rows of a tile's padding.
FMHA_DEVICE RowOptions row_options(const Problem& p, int sequence, int head, int row,
                                   int diagonal) {
  const bool alibi = present(p.alibi_slopes);
  return {row + diagonal,
          alibi ? load_real(p.alibi_slopes, offset_of(p.alibi_slopes, sequence, head)) : 0,
          offset_of(p.bias, sequence, head, row)};
}

template <int N, class T>
FMHA_DEVICE void add_bias(float (&s)[N], const T* bias, int64_t stride, const RowOptions (&rows)[2],
                          int first_key, int kv_len) {
  const int key = first_key + first_column();
  const T* starts[2] = {bias + rows[0].bias_offset + key * stride,
                        bias + rows[1].bias_offset + key * stride};
  const auto addresses =
      reinterpret_cast<uintptr_t>(starts[0]) | reinterpret_cast<uintptr_t>(starts[1]);
  struct alignas(2 * sizeof(T)) Pair {
    T first, second;
  };
  if (sizeof(T) <= 4 && stride == 1 && first_key + 2 * N <= kv_len &&
      addresses % sizeof(Pair) == 0) {
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      const Pair pair = *reinterpret_cast<const Pair*>(starts[row_of(i)] + column_of(i));
      s[i] += saturate_to<float>(pair.first);
      s[i + 1] += saturate_to<float>(pair.second);
    }
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (column_of(i) < kv_len - key)
        s[i] += saturate_to<float>(starts[row_of(i)][column_of(i) * stride]);
    }
  }
}

// Turns a tile of q.k products into logits. The caller then hides keys, those past kv_len too.
template <int N>
FMHA_DEVICE void apply_options(float (&s)[N], const Problem& p, const RowOptions (&rows)[2],
                               int first_key, int kv_len) {
  // The cap multiplies the error of tanh, which past this would exceed a float16 weight's rounding.
  constexpr float kWidestFastCap = 50;
  if (p.softcap_f32 > kWidestFastCap) [[unlikely]] {
#pragma unroll
    for (float& x : s) x = p.softcap_f32 * tanhf(x * p.scale_over_softcap);
  } else if (p.softcap_f32 > 0) {
#pragma unroll
    for (float& x : s) x = p.softcap_f32 * fast_tanh(x * p.scale_over_softcap);
  } else {
#pragma unroll
    for (float& x : s) x *= p.scale_f32;
  }
  if (present(p.bias)) {
    with_floats(p.bias,
                [&](auto* bias) { add_bias(s, bias, p.bias.stride[3], rows, first_key, kv_len); });
  }
  if (present(p.alibi_slopes)) {
    const int key = first_key + first_column();
    const float distance[2] = {float(rows[0].position - key), float(rows[1].position - key)};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      s[i] -= rows[row_of(i)].slope * fabsf(distance[row_of(i)] - column_of(i));
    }
  }
}

}  // namespace fmha::cuda
