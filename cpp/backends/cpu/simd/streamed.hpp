// The two products of a few rows with a stream of keys or values, which are bound by memory. Lanes
// run along the channels, so the stream is read where it lies, once for all the rows.
#pragma once

#include "simd/fetch.hpp"
#include "simd/shuffle.hpp"

namespace fmha::cpu::FMHA_VARIANT {

constexpr int kStreamLength = 64;
constexpr int kStreamTileRows = 4;
// A register tile's keys, or its vectors of channels. Few rows need more, to hide the latency of
// their sums.
constexpr int stream_tile_width(int rows) {
  return greater(kRegisters / 8, rows > 2 ? 1 : 8 / rows);
}
constexpr int kMostStreamTileKeys = lesser(kLanes, stream_tile_width(1));

// Up to kStreamLength rows, and as many rows to fetch meanwhile. A row's last vector ends with the
// row, so it may overlap the one before. Queries and outputs hold their vectors end to end.
struct Stream {
  fmha_dtype dtype;
  const char* const* rows;
  int count, channels;
  const char* const* upcoming;
  int upcoming_bytes;
  // Passes over the same rows share the fetching: this one takes row or tile j if j & mask == turn.
  int mask = 0, turn = 0;

  int pitch() const { return int(round_up(channels, kLanes)); }  // of queries and outputs
  int start_of(int first) const { return lesser(first, channels - kLanes); }
  bool fetches(int j) const { return (j & mask) == turn; }
};

// Lays a query out for such a stream. Channels that are met twice count half each time, since a 0
// would make NaN of an infinite key.
inline void overlap_last_vector(Real* query, int channels) {
  const int whole = channels / kLanes * kLanes, last = channels - kLanes;
  if (whole == channels) return;
  for (int i = last; i < whole; ++i) query[i] /= 2;
  store(query + whole, load(query + last));
}

// The reverse, for a row of outputs.
FMHA_INLINE void close_up_last_vector(Real* outputs, int channels) {
  if (channels % kLanes == 0) return;
  store(outputs + channels - kLanes, load(outputs + round_up(channels, kLanes) - kLanes));
}

// scores[r][j] = queries[r] . keys[j], in whole tiles of keys.
template <class Element, int rows>
FMHA_NOINLINE void dot_keys(Stream keys, const Real* queries, Real* scores) {
  constexpr int kTileKeys = lesser(kLanes, stream_tile_width(rows));
  constexpr int kStep = sizeof(Element) <= 2 ? 2 * kLanes : kLanes;
  // A burst of fetches stalls the arithmetic, so they are spread through the sums, unless those
  // take so many steps for each line that testing for one would cost more.
  constexpr bool kSpreadsFetches = 2 * kStep * sizeof(Element) >= kCacheLine;
  for (int first = 0; first < keys.count; first += kTileKeys) {
    const Element* key[kTileKeys];
    Vec sum[rows][kTileKeys];
    const int upcoming_bytes = keys.fetches(first / kTileKeys) ? keys.upcoming_bytes : 0;
    FMHA_UNROLL for (int j = 0; j < kTileKeys; ++j) {
      key[j] = reinterpret_cast<const Element*>(keys.rows[first + j]);
      if (!kSpreadsFetches) fetch(keys.upcoming[first + j], upcoming_bytes);
      FMHA_UNROLL for (int r = 0; r < rows; ++r) sum[r][j] = Vec{};
    }
    const auto step = [&]<int vectors>(int i, int start) FMHA_INLINE_LAMBDA {
      const int at = i * sizeof(Element);
      if (kSpreadsFetches && at % kCacheLine == 0 && at < upcoming_bytes) {
        FMHA_UNROLL for (int j = 0; j < kTileKeys; ++j) fetch_line(keys.upcoming[first + j] + at);
      }
      // With more keys than rows, it is the queries that are worth holding in registers.
      constexpr int kHeldKeys = kTileKeys > 2 * rows ? 1 : kTileKeys;
      FMHA_UNROLL for (int held = 0; held < kTileKeys; held += kHeldKeys) {
        Vec part[kHeldKeys][vectors];
        FMHA_UNROLL for (int j = 0; j < kHeldKeys; ++j) widen_short(key[held + j] + start, part[j]);
        FMHA_UNROLL for (int n = 0; n < vectors * rows; ++n) {
          const int v = n / rows, r = n % rows;
          const Vec query = load(queries + r * keys.pitch() + i + v * kLanes);
          FMHA_UNROLL for (int j = 0; j < kHeldKeys; ++j) {
            sum[r][held + j] = fma(query, part[j][v], sum[r][held + j]);
          }
        }
      }
    };
    int i = 0;
    if constexpr (kStep > kLanes) {
      for (; i + kStep <= keys.channels; i += kStep) step.template operator()<kStep / kLanes>(i, i);
    }
    for (; i < keys.channels; i += kLanes) step.template operator()<1>(i, keys.start_of(i));
    // Rows are reduced together while their sums fit in one vector.
    constexpr int kJoint = rows * kTileKeys <= kLanes && rows != 3 ? rows : 1;
    FMHA_UNROLL for (int r = 0; r < rows; r += kJoint) {
      Vec parts[kJoint * kTileKeys];
      FMHA_UNROLL for (int n = 0; n < kJoint * kTileKeys; ++n) parts[n] =
          sum[r + n / kTileKeys][n % kTileKeys];
      Real dots[kLanes];
      store(dots, made_up<Element>(lane_sums<kJoint * kTileKeys>(parts)));
      FMHA_UNROLL for (int n = 0; n < kJoint; ++n) {
        std::memcpy(scores + (r + n) * kStreamLength + first, dots + n * kTileKeys,
                    kTileKeys * sizeof(Real));
      }
    }
  }
}

// It widens `step` vectors together. More than one may not reach past the row's whole vectors.
template <class Element, int rows, int vectors, int step = 1>
FMHA_INLINE void add_channels(Stream values, int first, const Real* weights, const Real* keep,
                              Real* outputs) {
  Vec sum[rows][vectors];
  FMHA_UNROLL for (int i = 0; i < rows * vectors; ++i) sum[i / vectors][i % vectors] = Vec{};
  const int last = step > 1 ? (vectors - step) * kLanes
                            : values.start_of(first + (vectors - 1) * kLanes) - first;
  if (values.upcoming_bytes == 0) values.turn = -1;
  for (int j = 0; j < values.count; ++j) {
    const auto* value = reinterpret_cast<const Element*>(values.rows[j]) + first;
    if (values.fetches(j)) {
      fetch(values.upcoming[j] + first * sizeof(Element), vectors * kLanes * sizeof(Element));
    }
    Vec part[vectors / step][step];
    FMHA_UNROLL for (int v = 0; v < vectors; v += step) {
      widen_short(value + (v + step < vectors ? v * kLanes : last), part[v / step]);
    }
    FMHA_UNROLL for (int r = 0; r < rows; ++r) {
      const Vec weight = splat(weights[r * kStreamLength + j]);
      FMHA_UNROLL for (int v = 0; v < vectors; ++v) sum[r][v] =
          fma(weight, part[v / step][v % step], sum[r][v]);
    }
  }
  FMHA_UNROLL for (int r = 0; r < rows; ++r) {
    FMHA_UNROLL for (int v = 0; v < vectors; ++v) {
      Real* to = outputs + r * values.pitch() + first + v * kLanes;
      store(to, fma(load(to), splat(keep[r]), made_up<Element>(sum[r][v])));
    }
  }
}

// outputs[r] = outputs[r] * keep[r] + weights[r] . values, from channel `first` on.
template <class Element, int rows, int vectors = stream_tile_width(rows)>
FMHA_NOINLINE void add_values(Stream values, const Real* weights, const Real* keep, Real* outputs,
                              int first = 0) {
  if constexpr (sizeof(Element) == 1 && vectors % 2 == 0) {
    for (; first + vectors * kLanes <= values.channels; first += vectors * kLanes) {
      add_channels<Element, rows, vectors, 2>(values, first, weights, keep, outputs);
    }
  }
  for (; first + vectors * kLanes <= values.pitch(); first += vectors * kLanes) {
    add_channels<Element, rows, vectors>(values, first, weights, keep, outputs);
  }
  if constexpr (vectors > 1) {
    if (first == values.pitch()) return;
    add_values<Element, rows, vectors / 2>(values, weights, keep, outputs, first);
  }
}

// Calls action.operator()<Element, rows>(stream, first row) for each register tile of `count` rows.
template <class Action>
FMHA_INLINE void for_row_tiles(Stream stream, int count, Action action) {
  stream.mask = count > 3 * kStreamTileRows ? 3 : count > kStreamTileRows;
  for (int r = 0; r < count; r += kStreamTileRows, ++stream.turn) {
    with_stored_element(stream.dtype, [&]<class Element>() {
      with_constant<kStreamTileRows>(
          count - r, [&]<int rows>() { action.template operator()<Element, rows>(stream, r); });
    });
  }
}

}  // namespace fmha::cpu::FMHA_VARIANT
