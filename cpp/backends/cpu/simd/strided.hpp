// Reads and writes rows of any dtype and stride as rows of the variant's arithmetic.
#pragma once

#include "simd/eight_bit.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// How the elements of a row lie.
struct RowFormat {
  fmha_dtype dtype;
  int count;
  int64_t stride;

  bool contiguous() const { return stride == 1 || count == 1; }
  int padded() const { return int(round_up(count, kLanes)); }
};

FMHA_INLINE RowFormat format_of(const fmha_tensor& t) {
  return {t.dtype, int(t.shape[3]), t.stride[3]};
}

FMHA_INLINE char* address_of(const fmha_tensor& t, int64_t i0, int64_t i1, int64_t i2 = 0,
                             int64_t i3 = 0) {
  return static_cast<char*>(t.data) + offset_of(t, i0, i1, i2, i3) * element_size(t.dtype);
}

// The first `count` of a vector's worth of elements, then zeros.
template <class Element>
FMHA_INLINE Vec gather(const Element* from, int64_t stride, int count) {
  Element lanes[kLanes] = {};
#if FMHA_VECTOR_BYTES == 64
  if (stride == 1 && sizeof lanes <= 64) {
    const uint64_t bytes = ~uint64_t{0} >> (64 - count * sizeof(Element));
    const __m512i part = _mm512_maskz_loadu_epi8(bytes, from);
    std::memcpy(lanes, &part, lesser(sizeof lanes, sizeof part));
    return widen(lanes);
  }
#endif
  for (int i = 0; i < count; ++i) lanes[i] = from[i * stride];
  return widen(lanes);
}

// Fills whole vectors, with zeros after the row's end.
template <class Element>
FMHA_INLINE void read_elements(RowFormat format, const char* row, Real* to) {
  const auto* from = reinterpret_cast<const Element*>(row);
  int i = 0;
  if (format.stride == 1) {
    for (; i + kLanes <= format.count; i += kLanes) store(to + i, widen(from + i));
    if (FMHA_VECTOR_BYTES < 64 && 0 < i && i < format.count) {  // quicker than `gather`
      store(to + i, Vec{});
      return store(to + format.count - kLanes, widen(from + format.count - kLanes));
    }
  }
  for (; i < format.count; i += kLanes) {
    store(to + i,
          gather(from + i * format.stride, format.stride, lesser(kLanes, format.count - i)));
  }
}

FMHA_NOINLINE void read_stored_row(RowFormat format, const char* row, Real* to) {
  with_stored_element(format.dtype, [&]<class Element>() FMHA_INLINE_LAMBDA {
    read_elements<Element>(format, row, to);
  });
}

FMHA_INLINE void read_row(RowFormat format, const char* row, Real* to) {
  if (kReadsEightBits && is_eight_bit(format.dtype)) return read_stored_row(format, row, to);
  with_element(format.dtype, [&]<class Element>()
                                 FMHA_INLINE_LAMBDA { read_elements<Element>(format, row, to); });
}

FMHA_NOINLINE void read_any_row(RowFormat format, const char* row, Real* to) {
  with_any_element(format.dtype, [&]<class Element>() FMHA_INLINE_LAMBDA {
    read_elements<Element>(format, row, to);
  });
}

// Writes the first `count` lanes.
template <class Element>
FMHA_NOINLINE void scatter(Element* to, int64_t stride, int count, Vec value) {
  Element lanes[kLanes];
  narrow(lanes, value);
  for (int i = 0; i < count; ++i) to[i * stride] = lanes[i];
}

// Writes the elements of a row from `first` on that one vector holds.
template <class Element>
FMHA_INLINE void write_vector(RowFormat format, char* row, int first, Vec value) {
  auto* to = reinterpret_cast<Element*>(row) + first * format.stride;
  if (format.stride == 1 && first + kLanes <= format.count) return narrow(to, value);
  scatter(to, format.stride, lesser(kLanes, format.count - first), value);
}

template <class Element>
FMHA_INLINE void write_elements(RowFormat format, char* row, const Real* from, Real factor) {
  for (int i = 0; i < format.count; i += kLanes) {
    write_vector<Element>(format, row, i, load(from + i) * factor);
  }
}

FMHA_INLINE void write_row(RowFormat format, char* row, const Real* from, Real factor) {
  with_element(format.dtype, [&]<class Element>() FMHA_INLINE_LAMBDA {
    write_elements<Element>(format, row, from, factor);
  });
}

FMHA_NOINLINE void write_any_row(RowFormat format, char* row, const Real* from) {
  with_any_element(format.dtype, [&]<class Element>() FMHA_INLINE_LAMBDA {
    write_elements<Element>(format, row, from, 1);
  });
}

}  // namespace fmha::cpu::FMHA_VARIANT
