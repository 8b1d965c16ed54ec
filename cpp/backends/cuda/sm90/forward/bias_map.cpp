#include "sm90/forward/bias_map.hpp"

#include "host/outline.hpp"

namespace fmha::cuda::sm90::forward {
namespace {

constexpr int64_t kMostCopiedElements = 1 << 27;

fmha_tensor without_repeats(fmha_tensor t) {
  for (int axis = 0; axis < 3; ++axis) {
    if (t.stride[axis] == 0) t.shape[axis] = 1;
  }
  return t;
}

}  // namespace

int32_t accept_bias(const fmha_attention& a, fmha_message* why) {
  if (a.bias.dtype != a.q.dtype || a.bias.stride[3] == 0) {
    return FMHA_DECLINE(why, "is only for calls with a bias of q's dtype that varies by key");
  }
  const fmha_tensor bias = without_repeats(a.bias);
  const double elements = distinct_rows(bias) * (bias.shape[3] + AlignBiasParams::kPieceKeys);
  if (!has_plain_rows(bias) && elements > kMostCopiedElements) {
    return FMHA_DECLINE(why,
                        "the bias's rows are not aligned to 16 bytes, and are too many to copy");
  }
  return accept_mappable("bias", bias, why);
}

fmha_status map_bias(Function& align, const fmha_tensor& given, RowMap& map, fmha_call* call,
                     fmha_message* error) {
  fmha_tensor bias = without_repeats(given);
  if (!has_aligned_rows(bias)) {
    const uint32_t row_pieces = ceil_div(bias.shape[3], AlignBiasParams::kPieceKeys);
    const uint32_t pieces = uint32_t(distinct_rows(bias)) * row_pieces;
    const AlignBiasParams params{bias, call->scratch(call, size_t{16} * pieces), row_pieces,
                                 pieces};
    if (!params.to) return FMHA_OUT_OF_MEMORY;
    const Grid grid{.blocks = {uint32_t(ceil_div(pieces, align.threads)), 1, 1},
                    .overlaps_previous = true};
    FMHA_TRY(enqueue(align, grid, &params, call, error));

    bias.data = params.to;
    int64_t stride = row_pieces * AlignBiasParams::kPieceKeys;
    for (int axis = 2; axis >= 0; stride *= bias.shape[axis--]) {
      bias.stride[axis] = bias.shape[axis] > 1 ? stride : 0;
    }
  }
  return map_rows(bias, bias.shape[2] > 1 ? 64 : 1, map, error);
}

}  // namespace fmha::cuda::sm90::forward
