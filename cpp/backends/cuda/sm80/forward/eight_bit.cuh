// Attention over 8-bit k and v, which lie in shared memory as they are stored.
//
// The products are in float16 whatever q is, since every code widens to that exactly and in few
// instructions. Each row of q, and of the weights, is first brought into float16's range. The
// scales of keys and values multiply the scores and the weights.
//
// A word of codes widens into its even and its odd bytes. So within each 16 channels, q is laid
// out with the even ones first, and a thread ends with four neighbouring channels of the output.
#pragma once

#include "device/stored.cuh"
#include "sm80/shared/tile.cuh"
#include "split_kv/work.cuh"

namespace fmha::cuda::sm80::forward {

// Eight lanes take each row. `factors` get what the row's scores must be multiplied by.
template <int kWarps, int kRows, int kDim>
FMHA_DEVICE void load_as_float16(const split_kv::Params& params, const split_kv::Work& work,
                                 Tile<kRows, kDim> tile, float (&factors)[kRows]) {
  constexpr int kRuns = (kDim + 127) / 128, kTopExponent = 14;
  const Problem& p = params.problem;
#pragma unroll 1
  for (int r = threadIdx.x / 8; r < kRows; r += 4 * kWarps) {
    const split_kv::Row row = work.row(params.partition, r);
    const auto channel = [](int run, int half) { return 128 * run + lane() % 8 * 16 + 8 * half; };
    float x[kRuns][2][8] = {}, top = 0x1p-100f;
    with_stored_type(p.q.dtype, [&]<class T>(T) {
      if constexpr (sizeof(T) <= 2) {
#pragma unroll
        for (int i = 0; i < 2 * kRuns; ++i) {
          if (channel(i / 2, i % 2) >= int(p.q.shape[3])) continue;
          load_run<T>(p.q.data, work.row_offset(p.q, row) + channel(i / 2, i % 2), x[i / 2][i % 2]);
        }
      }
    });
    const float scale = scale_at(p.q_scale, work.row_offset(p.q_scale, row));
#pragma unroll
    for (int i = 0; i < 16 * kRuns; ++i) top = fmaxf(top, fabsf(x[i / 16][i / 8 % 2][i % 8]));
    top = quad_max(fmaxf(top, __shfl_xor_sync(kAllLanes, top, 4)));
    const uint32_t unit = (__float_as_uint(top) & 0x7f800000) - (kTopExponent << 23);
    const float inverse = __uint_as_float(0x7f000000 - unit);
    if (lane() % 8 == 0) factors[r] = __uint_as_float(unit) * scale;
#pragma unroll
    for (int i = 0; i < 2 * kRuns; ++i) {
      if (channel(i / 2, 0) >= kDim) continue;
      const auto pair = [&](int half, int j) {
        const float* from = &x[i / 2][half][4 * j + i % 2];
        return pack<Float16>(from[0] * inverse, from[2] * inverse);
      };
      const int piece = channel(i / 2, i % 2) / 8;
      store_piece(tile.at(r, piece % 8, 0, piece / 8 * 8),
                  {pair(0, 0), pair(0, 1), pair(1, 0), pair(1, 1)});
    }
  }
}

// scores += queries * transpose(keys[first_row : first_row + 2 N]), for 32 channels from 32 * step.
template <fmha_dtype kDtype, int N, int kKeys, int kPairs>
FMHA_DEVICE void multiply_byte_keys(float (&scores)[N], const uint32_t (&queries)[2][1][4],
                                    Tile<kKeys, kPairs> keys, int first_row, int step) {
#pragma unroll
  for (int n = 0; n < N / 8; ++n) {
    uint32_t codes[4];
    keys.load_right(codes, first_row, n, step);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto [even, odd] = widen_bytes<kDtype>(codes[i]);
      multiply_add<Float16>(&scores[8 * n + i / 2 * 4], queries[i % 2][0], even, odd);
    }
  }
}

// out += weights * values[first_row + 16 * step : ..., channel : channel + 2 N], for 16 keys.
template <fmha_dtype kDtype, int N, int kKeys, int kPairs>
FMHA_DEVICE void multiply_byte_values(float (&out)[N], const uint32_t (&weights)[4],
                                      Tile<kKeys, kPairs> values, int first_row, int step,
                                      int channel) {
#pragma unroll
  for (int n = 0; n < N / 16; ++n) {
    uint32_t codes[4];
    values.template load_transposed_right<N>(codes, first_row, step, channel / 2, n);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const WidenedBytes early = widen_bytes<kDtype>(codes[2 * i]);
      const WidenedBytes late = widen_bytes<kDtype>(codes[2 * i + 1]);
      multiply_add<Float16>(&out[16 * n + 8 * i], weights, early.even, late.even);
      multiply_add<Float16>(&out[16 * n + 8 * i + 4], weights, early.odd, late.odd);
    }
  }
}

// `scales` are those of the fragment's keys.
template <int N>
FMHA_DEVICE void scale_columns(float (&s)[N], const float* scales) {
#pragma unroll
  for (int i = 0; i < N; i += 4) {
    const float2 pair = *reinterpret_cast<const float2*>(scales + first_column() + column_of(i));
    s[i] *= pair.x, s[i + 1] *= pair.y, s[i + 2] *= pair.x, s[i + 3] *= pair.y;
  }
}

// What 1 stands for in each of a thread's two rows of weights and of the accumulator.
class WeightUnits {
 public:
  // `correction` is the softmax's for the earlier weights.
  template <int N, int kOutputs>
  FMHA_DEVICE void fit(float (&weights)[N], const float (&correction)[2], float (&out)[kOutputs]) {
    float top[2] = {}, factors[2];
#pragma unroll
    for (int i = 0; i < N; ++i) top[row_of(i)] = fmaxf(top[row_of(i)], fabsf(weights[i]));
    bool must_move = false;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      unit_[row] *= correction[row];
      must_move |= top[row] > kGreatest * unit_[row] || unit_[row] < FLT_MIN;
    }
    if (__any_sync(kAllLanes, must_move)) {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const float old = unit_[row];
        unit_[row] = fmaxf(fmaxf(old, quad_max(top[row]) / kAfterMove), FLT_MIN);
        factors[row] = old == unit_[row] ? 1 : old * fast_reciprocal(unit_[row]);
      }
      scale_rows(out, factors);
    }
    scale_rows(weights, {fast_reciprocal(unit_[0]), fast_reciprocal(unit_[1])});
  }

  // Leaves the accumulator in units of 1. It must be emptied before it is used again.
  template <int kOutputs>
  FMHA_DEVICE void settle(float (&out)[kOutputs]) {
    scale_rows(out, unit_);
    unit_[0] = unit_[1] = FLT_MIN;
  }

 private:
  static constexpr float kGreatest = 0x1p15f, kAfterMove = 0x1p12f;

  float unit_[2] = {FLT_MIN, FLT_MIN};
};

// Afterwards the channels lie as `split_kv::InFours` says.
template <int N>
FMHA_DEVICE void pair_neighbours(float (&out)[N]) {
#pragma unroll
  for (int i = 1; i < N; i += i % 8 == 1 ? 2 : 6) {
    const float odd = out[i + 3];
    out[i + 3] = out[i], out[i] = odd;
  }
}

}  // namespace fmha::cuda::sm80::forward
