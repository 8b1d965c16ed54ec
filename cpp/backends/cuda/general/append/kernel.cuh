// Takes each new row through rotation and narrowing, to its cache or to the rotated q.
#pragma once

#include "device/fragment.cuh"
#include "device/overlap.cuh"
#include "device/stored.cuh"
#include "fmha/ops/append.hpp"
#include "general/append/params.hpp"

namespace fmha::cuda::general::append {

template <class Real, int kWidth>
class Kernel {
  using Piece = Real[kWidth];

 public:
  static constexpr int kSharedBytes = 0;

  static FMHA_DEVICE void run(const Params& params) {
    const fmha_append& p = params.p;
    const uint32_t number = params.blocks_per_token.quotient(blockIdx.x);
    const int batch = params.tokens.quotient(number), token = params.tokens.remainder(number);
    const int thread = params.blocks_per_token.remainder(blockIdx.x) * kThreads + threadIdx.x;
    const int row = thread >> (__ffs(params.team) - 1), kv_row = row - int(p.q.shape[1]);
    await_previous_kernel();
    admit_next_kernel();
    const Destination to = destination_of(p, batch, token);

    if (kv_row < 0) {
      const Kernel q(params, p.q, offset_of(p.q, batch, row, token), to, true);
      q.write_floats(p.rotated, offset_of(p.rotated, batch, row, token));
      return;
    }
    const bool is_v = kv_row >= p.k.shape[1];
    const CacheSide side = cache_side(p, is_v);
    const int head = kv_row - (is_v ? p.k.shape[1] : 0);
    if (!to.is_stored || head >= side.source.shape[1]) return;
    const Kernel kv(params, side.source, offset_of(side.source, batch, head, token), to, !is_v);
    const int64_t target = offset_of(side.cache, to.batch, head, to.token);
    if (!is_eight_bit(side.cache.dtype)) return kv.write_floats(side.cache, target);
    kv.write_bytes(side.cache, target, kv.settle_scale(side, head));
  }

 private:
  FMHA_DEVICE Kernel(const Params& params, const fmha_tensor& source, int64_t row,
                     const Destination& to, bool turns)
      : params_(params),
        source_(source),
        row_(row),
        to_(to),
        angles_(turns ? params.p.cos.shape[1] : 0) {}

  template <int N>
  static FMHA_DEVICE void load(const fmha_tensor& t, int64_t offset, Real (&to)[N]) {
    with_float_type(t.dtype, [&]<class T>(T) { load_run<T>(t.data, offset, to); });
  }

  FMHA_DEVICE void load_channels(int channel, Piece& x) const {
    load(source_, row_ + channel * source_.stride[3], x);
  }

  template <int N>
  FMHA_DEVICE void load_angles(int angle, Real (&cos)[N], Real (&sin)[N]) const {
    load(params_.p.cos, offset_of(params_.p.cos, to_.rotary_position, angle), cos);
    load(params_.p.sin, offset_of(params_.p.sin, to_.rotary_position, angle), sin);
  }

  FMHA_DEVICE void rotate(int channel, Piece& x) const {
    const bool interleaved = params_.p.interleaved;
    if constexpr (kWidth > 1) {
      if (interleaved) return rotate_neighbours(channel, x);
    }
    const bool is_second = interleaved ? channel % 2 : channel >= angles_;
    const int distance = interleaved ? 1 : angles_, first = channel - is_second * distance;
    Piece partner, cos, sin;
    load_channels(is_second ? first : first + distance, partner);
    load_angles(first >> interleaved, cos, sin);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      x[i] = x[i] * cos[i] + (is_second ? partner[i] : -partner[i]) * sin[i];
    }
  }

  FMHA_DEVICE void rotate_neighbours(int channel, Piece& x) const {
    Real cos[kWidth / 2], sin[kWidth / 2];
    load_angles(channel / 2, cos, sin);
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) {
      const Real first = x[2 * i], second = x[2 * i + 1];
      x[2 * i] = first * cos[i] - second * sin[i];
      x[2 * i + 1] = second * cos[i] + first * sin[i];
    }
  }

  // Calls `body(channel, values)` for each of this thread's pieces of the rotated row.
  template <class Body>
  FMHA_DEVICE void for_pieces(Body body) const {
#pragma unroll 1
    for (int channel = (lane() & params_.team - 1) * kWidth; channel < int(source_.shape[3]);
         channel += params_.team * kWidth) {
      Piece x = {};
      if (to_.is_in_sequence) {
        load_channels(channel, x);
        if (channel < 2 * angles_) rotate(channel, x);
      }
      body(channel, x);
    }
  }

  template <class T, class Narrow>
  static FMHA_DEVICE void store(const fmha_tensor& t, int64_t offset, const Piece& x,
                                Narrow narrow) {
    Run<T, kWidth> run;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) run.at[i] = narrow(x[i]);
    *reinterpret_cast<Run<T, kWidth>*>(static_cast<T*>(t.data) + offset) = run;
  }

  FMHA_DEVICE void write_floats(const fmha_tensor& t, int64_t row) const {
    for_pieces([&](int channel, const Piece& x) {
      with_float_type(t.dtype, [&]<class T>(T) {
        store<T>(t, row + channel * t.stride[3], x,
                 [](Real value) { return narrow_saturating<T>(value, isfinite(value)); });
      });
    });
  }

  FMHA_DEVICE void write_bytes(const fmha_tensor& t, int64_t row, Real scale) const {
    const EightBitFormat format = eight_bit_format(t.dtype);
    for_pieces([&](int channel, const Piece& x) {
      store<uint8_t>(t, row + channel * t.stride[3], x, [&](Real value) {
        const float stored = value / scale;
        return t.dtype == FMHA_INT8 ? narrow_to_int8(stored) : narrow_to_fp8(stored, format);
      });
    });
  }

  // Writes the row's scale, if the call is to, and returns it.
  FMHA_DEVICE float settle_scale(const CacheSide& side, int head) const {
    if (!present(side.scales)) return side.common_scale;
    float& entry =
        static_cast<float*>(side.scales.data)[offset_of(side.scales, to_.batch, head, to_.token)];
    if (!params_.writes_scales) return entry;
    uint32_t largest = 0;  // NaN if any is, since its bits exceed those of every number
    for_pieces([&](int, const Piece& x) {
#pragma unroll
      for (const Real value : x) {
        largest = max(largest, __float_as_uint(saturate_to<float>(value)) & INT32_MAX);
      }
    });
    const int leader = lane() & -params_.team;
    largest = __reduce_max_sync(kAllLanes >> (32 - params_.team) << leader, largest);
    const float scale = scale_to_fill(eight_bit_format(side.cache.dtype), __uint_as_float(largest));
    if (lane() == leader) entry = scale;
    return scale;
  }

  const Params& params_;
  const fmha_tensor& source_;
  const int64_t row_;
  const Destination& to_;
  const int angles_;
};

}  // namespace fmha::cuda::general::append
