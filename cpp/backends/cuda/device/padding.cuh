// The tokens that lie past an effective length or in no sequence.
#pragma once

#include "device/fragment.cuh"
#include "device/problem.hpp"

namespace fmha::cuda {

// The padding before sequence `index` (or after the last) when packed, and after it otherwise.
FMHA_DEVICE Span padding_span(const Problem& p, Tokens tokens, int64_t index) {
  const bool packed = present(p.starts(tokens));
  int64_t begin = 0, end = p.tensor(tokens).shape[2];
  if (index >= p.sequences + packed) return {};
  if (index >= packed) {
    const Span before = p.span(tokens, index - packed);
    begin = before.start + before.length;
  }
  if (packed && index < p.sequences) end = p.span(tokens, index).start;
  return {packed ? 0 : index, begin, end - begin, 0};
}

// Any `warps` whole warps share the work: one calls `clear(batch, head, token)` for each row.
template <class Clear>
FMHA_DEVICE void for_padding(const Problem& p, Tokens tokens, int64_t warp, int64_t warps,
                             Clear clear) {
  if (!p.may_have_padding(tokens)) return;
#pragma unroll 1
  for (int64_t first = 0; first <= p.sequences; first += 32) {
    const Span mine = padding_span(p, tokens, first + lane());
    for (unsigned found = __ballot_sync(kAllLanes, mine.length > 0); found; found &= found - 1) {
      const int owner = __ffs(found) - 1;
      const int64_t batch = __shfl_sync(kAllLanes, mine.batch, owner);
      const int64_t start = __shfl_sync(kAllLanes, mine.start, owner);
      const int64_t end = start + __shfl_sync(kAllLanes, mine.length, owner);
#pragma unroll 1
      for (int64_t token = start + warp; token < end; token += warps) {
#pragma unroll 1
        for (int head = 0; head < p.tensor(tokens).shape[1]; ++head) clear(batch, head, token);
      }
      // Short gaps would otherwise all fall to the first warps.
      warp = unsigned(warp + 61) % unsigned(warps);
    }
  }
}

// A whole warp calls this.
template <class T>
FMHA_DEVICE void clear_row(const fmha_tensor& t, int64_t batch, int head, int64_t token) {
  T* row = static_cast<T*>(t.data) + offset_of(t, batch, head, token);
#pragma unroll 1
  for (int c = lane(); c < int(t.shape[3]); c += 32) row[c * t.stride[3]] = T{};
}

// Writes 0 to the output's padding, and -inf to the LSE's. T is the output's type, if that is
// known.
template <class T = void>
FMHA_DEVICE void clear_padding(const Problem& p, int64_t warp, int64_t warps) {
  for_padding(p, Tokens::kQueries, warp, warps, [&](int64_t batch, int head, int64_t row) {
    with_known_type<T>(p.out.dtype, [&]<class Out>(Out) {
      clear_row<Out>(p.out, batch, head, row);
      if (present(p.lse) && lane() == 0) {
        static_cast<RealOf<Out>*>(p.lse.data)[offset_of(p.lse, batch, head, row)] = -kInfinity;
      }
    });
  });
}

}  // namespace fmha::cuda
