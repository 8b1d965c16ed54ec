#include "sm90/forward/aligned_copy.hpp"

#include "host/outline.hpp"

namespace fmha::cuda::sm90::forward {

fmha_tensor without_repeats(fmha_tensor t) {
  for (int axis = 0; axis < 3; ++axis) {
    if (t.stride[axis] == 0) t.shape[axis] = 1;
  }
  return t;
}

fmha_status copy_aligned(Function& copy, fmha_tensor& t, fmha_call* call, fmha_message* error) {
  const fmha_tensor from = without_repeats(t);
  const uint32_t row_pieces = ceil_div(t.shape[3], AlignedCopyParams::kPieceElements);
  const uint32_t pieces = uint32_t(distinct_rows(t)) * row_pieces;
  const AlignedCopyParams params{from, call->scratch(call, size_t{16} * pieces), row_pieces,
                                 pieces};
  if (!params.to) return FMHA_OUT_OF_MEMORY;

  t.data = params.to;
  t.stride[3] = 1;
  int64_t stride = row_pieces * AlignedCopyParams::kPieceElements;
  for (int axis = 2; axis >= 0; stride *= from.shape[axis--]) {
    t.stride[axis] = from.shape[axis] > 1 ? stride : 0;
  }
  const Grid grid{.blocks = {uint32_t(ceil_div(pieces, copy.threads)), 1, 1},
                  .overlaps_previous = true};
  return enqueue(copy, grid, &params, call, error);
}

}  // namespace fmha::cuda::sm90::forward
