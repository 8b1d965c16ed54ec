// The output rows that lie past an effective length or in no sequence.
#pragma once

#include "device/fragment.cuh"
#include "device/problem.hpp"

namespace fmha::cuda {

// The padding before sequence `index` (or after the last) when packed, and after it otherwise.
FMHA_DEVICE Span padding_span(const Problem& p, int64_t index) {
  const bool packed = present(p.seqstart_q);
  int64_t begin = 0, end = p.q.shape[2];
  if (index >= p.sequences + packed) return {};
  if (index >= packed) {
    const Span before = query_span(p, index - packed);
    begin = before.start + before.length;
  }
  if (packed && index < p.sequences) end = query_span(p, index).start;
  return {packed ? 0 : index, begin, end - begin, 0};
}

// Writes 0, and an LSE of -inf, to every such row. Any `warps` whole warps share the work.
template <class T>
FMHA_DEVICE void clear_padding(const Problem& p, int64_t warp, int64_t warps) {
  if (!p.may_have_padding()) return;
  const int channels = p.out.shape[3];
#pragma unroll 1
  for (int64_t first = 0; first <= p.sequences; first += 32) {
    const Span mine = padding_span(p, first + lane());
    for (unsigned found = __ballot_sync(kAllLanes, mine.length > 0); found; found &= found - 1) {
      const int owner = __ffs(found) - 1;
      const int64_t batch = __shfl_sync(kAllLanes, mine.batch, owner);
      const int64_t start = __shfl_sync(kAllLanes, mine.start, owner);
      const int64_t end = start + __shfl_sync(kAllLanes, mine.length, owner);
#pragma unroll 1
      for (int64_t row = start + warp; row < end; row += warps) {
#pragma unroll 1
        for (int head = 0; head < p.out.shape[1]; ++head) {
          T* out = static_cast<T*>(p.out.data) + offset_of(p.out, batch, head, row);
#pragma unroll 1
          for (int c = lane(); c < channels; c += 32) out[c * p.out.stride[3]] = T{};
          if (present(p.lse) && lane() == 0) {
            static_cast<RealOf<T>*>(p.lse.data)[offset_of(p.lse, batch, head, row)] = -kInfinity;
          }
        }
      }
      // Short gaps would otherwise all fall to the first warps.
      warp = unsigned(warp + 61) % unsigned(warps);
    }
  }
}

}  // namespace fmha::cuda
