// How a workgroup finds its sequence. CK's kernels are always built in batch mode, and entered with
// that sequence's addresses and lengths. The caller's index arrays are read as they are, clamped.
#pragma once

#include <hip/hip_runtime.h>

#include <type_traits>

#include "fmha/lengths.hpp"

namespace fmha::ck {

// CK's inline assembly needs addresses and sizes in scalar registers.
__device__ __forceinline__ int uniform(int64_t value) {
  return __builtin_amdgcn_readfirstlane(static_cast<int>(value));
}

// A sequence's queries or keys: `length` tokens of one batch entry, from `start`.
struct Tokens {
  int batch, start, length;
  // Around them is the padding that the sequence answers for. For the first and last packed
  // sequences that takes in the tokens that belong to none.
  int padded_begin, padded_end;
};

struct Sequence {
  int number;
  Tokens queries, keys;
};

// Without any sequences, number 0 is an empty one that answers for every token.
__device__ __forceinline__ Sequence find_sequence(const fmha_attention& a, int number) {
  Span queries{}, keys{};
  if (a.sequences > 0) {
    queries = query_span(a, number);
    keys = key_span(a, number);
  }
  const bool first = number == 0, last = number + 1 >= a.sequences;
  const auto tokens = [&](const Span& span, const fmha_tensor& array) {
    const int start = uniform(span.start);
    return Tokens{.batch = int(span.batch),
                  .start = start,
                  .length = uniform(span.length),
                  .padded_begin = first ? 0 : start,
                  .padded_end = int(last ? array.shape[2] : span.start + span.slot)};
  };
  return {.number = number, .queries = tokens(queries, a.q), .keys = tokens(keys, a.k)};
}

// Moves one of CK's untyped addresses on to the first of the tokens.
template <typename T, typename Void>
__device__ __forceinline__ void move_to(const Tokens& tokens, Void*& address, int token_stride) {
  using Element = std::conditional_t<std::is_const_v<Void>, const T, T>;
  address = static_cast<Element*>(address) + int64_t{tokens.start} * token_stride;
}

}  // namespace fmha::ck
