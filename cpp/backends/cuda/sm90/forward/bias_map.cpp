#include "sm90/forward/bias_map.hpp"

#include "host/outline.hpp"
#include "sm90/forward/aligned_copy.hpp"

namespace fmha::cuda::sm90::forward {

int32_t accept_bias(const fmha_attention& a, fmha_message* why) {
  if (a.bias.dtype != a.q.dtype || a.bias.stride[3] == 0) {
    return FMHA_DECLINE(why, "is only for calls with a bias of q's dtype that varies by key");
  }
  const fmha_tensor bias = without_repeats(a.bias);
  const double elements = distinct_rows(bias) * (bias.shape[3] + AlignedCopyParams::kPieceElements);
  if (!has_plain_rows(bias) && elements > kMostCopiedElements) {
    return FMHA_DECLINE(why,
                        "the bias's rows are not aligned to 16 bytes, and are too many to copy");
  }
  return accept_mappable("bias", bias, why);
}

fmha_status map_bias(Function& align, const fmha_tensor& given, RowMap& map, fmha_call* call,
                     fmha_message* error) {
  fmha_tensor bias = without_repeats(given);
  if (!has_aligned_rows(bias)) FMHA_TRY(copy_aligned(align, bias, call, error));
  return map_rows(bias, bias.shape[2] > 1 ? 64 : 1, map, error);
}

}  // namespace fmha::cuda::sm90::forward
