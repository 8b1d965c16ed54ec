// Which keys a row sees. Rows and keys are counted within their sequence.
#pragma once

#include "device/fragment.cuh"
#include "device/problem.hpp"

namespace fmha::cuda {

struct Keys {
  int begin, end;

  FMHA_DEVICE int count() const { return max(end - begin, 0); }
};

// The keys that the length and the window leave to a row at this position. May be reversed.
FMHA_DEVICE Keys visible_keys(const Problem& p, int position, int kv_len) {
  // Unsigned, because a row of a tile's padding may wrap, to no harm.
  const int begin = unsigned(position) - unsigned(p.window_left);
  const int end = unsigned(position) + unsigned(p.window_right) + 1;
  return {max(begin, 0), min(end, kv_len)};
}

// The keys that some row at positions first to last sees. May be reversed.
FMHA_DEVICE Keys keys_seen_by_any(const Problem& p, int first, int last, int kv_len) {
  return {visible_keys(p, first, kv_len).begin, visible_keys(p, last, kv_len).end};
}

// The keys that every row at positions first to last sees: a tile within them needs no hiding.
FMHA_DEVICE Keys keys_seen_by_all(const Problem& p, int first, int last, int kv_len) {
  return {visible_keys(p, last, kv_len).begin, visible_keys(p, first, kv_len).end};
}

// The rows at `diagonal` that see some key from first to last. May be reversed.
FMHA_DEVICE Keys rows_seeing(const Problem& p, int first, int last, int diagonal, int q_len) {
  const int64_t begin = first - p.window_right - diagonal,
                end = last + p.window_left - diagonal + 1;
  return {int(clamp_to(begin, 0, q_len)), int(clamp_to(end, 0, q_len))};
}

// One bit for each of this thread's first 32 columns that lie before `column`.
FMHA_DEVICE uint32_t columns_before(int column) {
  const int own = min(max(column - first_column(), 0), 128);
  return __funnelshift_lc(~0u, 0, own / 8 * 2 + min(own % 8, 2));
}

// The same for those among some keys, where the fragment starts at `first_key`.
FMHA_DEVICE uint32_t columns_among(Keys keys, int first_key) {
  return columns_before(keys.end - first_key) & ~columns_before(keys.begin - first_key);
}

// The same for those whose bits are set, where bit c % 32 of words[c / 32] stands for column c.
template <int kWords>
FMHA_DEVICE uint32_t columns_set_in(const uint32_t* words) {
  uint32_t shown = 0;
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    shown |= (words[i] >> first_column() & 0x03030303) * 0x01041040 >> 24 << 8 * i;
  }
  return shown;
}

// Hides one row's scores, of the 64 from `first` on, unless their columns have such a bit.
template <int N>
FMHA_DEVICE void hide_columns(float (&s)[N], int row, uint32_t shown, int first = 0) {
  // Bits become predicates several at a time, which is cheaper than comparing each column.
#pragma unroll
  for (int bit = 0; bit < 32; ++bit) {
    const int i = first + bit / 2 * 4 + 2 * row + bit % 2;
    if (i < N && !(shown & 1u << bit)) s[i] = -kInfinity;
  }
}

// Hides the scores outside each row's keys, NaN included. The tile starts at `first_key`.
template <int N>
FMHA_DEVICE void hide_outside(float (&s)[N], const Keys (&keys)[2], int first_key) {
#pragma unroll
  for (int first = 0; first < N; first += 64) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      hide_columns(s, row, columns_among(keys[row], first_key + 2 * first), first);
    }
  }
}

// One element of a mask of any dtype.
FMHA_DEVICE bool mask_shows(const fmha_tensor& mask, int64_t offset) {
  const void* data = mask.data;
  switch (mask.dtype) {
    case FMHA_INT8: return static_cast<const int8_t*>(data)[offset] > 0;
    case FMHA_INT16: return static_cast<const int16_t*>(data)[offset] > 0;
    case FMHA_INT32: return static_cast<const int32_t*>(data)[offset] > 0;
    case FMHA_INT64: return static_cast<const int64_t*>(data)[offset] > 0;
    case FMHA_BOOL:
    case FMHA_UINT8: return static_cast<const uint8_t*>(data)[offset];
    case FMHA_UINT16: return static_cast<const uint16_t*>(data)[offset];
    case FMHA_UINT32: return static_cast<const uint32_t*>(data)[offset];
    case FMHA_UINT64: return static_cast<const uint64_t*>(data)[offset];
    default: __builtin_unreachable();  // a kernel's record lists the dtypes that reach it
  }
}

// Then a key is shown if its byte is not zero, and several can be read at once.
FMHA_DEVICE bool has_rows_of_bytes(const fmha_tensor& mask) {
  return (mask.dtype == FMHA_BOOL || mask.dtype == FMHA_UINT8) && mask.stride[3] == 1;
}

// Bit i is set if byte i is not zero.
FMHA_DEVICE uint32_t nonzero_bytes(uint32_t bytes) {
  const uint32_t high_bits = (bytes | ((bytes & 0x7f7f7f7f) + 0x7f7f7f7f)) & 0x80808080;
  return high_bits * 0x00204081 >> 28;
}

// Hides the scores whose bit is clear. Bit c % 32 of shown[row][c / 32] stands for column c.
template <int N, int kWords>
FMHA_DEVICE void hide_unset(float (&s)[N], const uint32_t (&shown)[2][kWords]) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const uint32_t word = shown[row_of(i)][column_of(i) / 32] >> first_column();
    if (!(word & 1u << column_of(i) % 32)) s[i] = -kInfinity;
  }
}

}  // namespace fmha::cuda
