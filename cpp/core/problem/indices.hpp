// Index arrays on the host: reading the caller's integers, and narrowing them for kernels.
#pragma once

#include "description.hpp"
#include "host/thread_pool.hpp"

namespace fmha {

// Counts the steps of a loop over index arrays, and now and then looks for Ctrl-C.
struct Progress {
  Interruption& interruption;
  uint16_t steps = 0;

  void step() {
    if (++steps == 0 && interruption.check()) fail(ErrorKind::interrupted, "interrupted");
  }
};

template <class Integer>
int64_t load_integer(const char* address) {
  const auto value = __atomic_load_n(reinterpret_cast<const Integer*>(address), __ATOMIC_RELAXED);
  return std::is_unsigned_v<Integer> ? std::min<uint64_t>(value, INT64_MAX) : int64_t(value);
}

inline int64_t load_integer(fmha_dtype dtype, const char* address) {
  switch (dtype) {
    case FMHA_INT32: return load_integer<int32_t>(address);
    case FMHA_INT64: return load_integer<int64_t>(address);
    case FMHA_INT8: return load_integer<int8_t>(address);
    case FMHA_INT16: return load_integer<int16_t>(address);
    case FMHA_UINT8: return load_integer<uint8_t>(address);
    case FMHA_UINT16: return load_integer<uint16_t>(address);
    case FMHA_UINT32: return load_integer<uint32_t>(address);
    case FMHA_UINT64: return load_integer<uint64_t>(address);
    default: __builtin_unreachable();  // bind_indices has refused it
  }
}

// Checks read the caller's own integers, so that an error shows the value before any narrowing.
inline int64_t entry(const Array& array, int64_t row, int64_t column = 0) {
  const char* address = static_cast<const char*>(array.data);
  if (array.ndim) address += row * array.stride[0];
  if (column) address += column * array.stride[1];
  return load_integer(array.dtype, address);
}

// The tensor of an array with an entry or a row for each sequence, or with their starts. An array
// with no axes is one entry that all sequences share.
fmha_tensor by_sequence(const Arguments&, int row, int64_t sequences);

// Throws unless an entry of host-held starts lies from `least` to `tokens`.
int64_t checked_start(const Arguments&, int row, int64_t index, int64_t least, int64_t tokens,
                      const char* tokens_meaning);

// Throws unless an entry of a host-held page table is one of so many pages.
void require_page(const Array& table, int64_t sequence, int64_t page, int64_t pages);

// Broadcast index arrays say the same of every sequence, however many there are.
int64_t distinct_sequences(const Arguments&, int64_t sequences);

// Points the tensor of this row, whose shape has been described, at its array as kernels take it.
// The array is converted if need be.
void bind_indices(const Arguments&, int row, Checked&, Interruption&);

}  // namespace fmha
