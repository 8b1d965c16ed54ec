#include "host/attention.hpp"

#include "host/operands.hpp"

namespace fmha::cuda {

bool stage(const fmha_attention& attention, fmha_call* call, Problem& p) {
  static_cast<fmha_attention&>(p) = attention;
  p.scale_f32 = static_cast<float>(p.scale);
  p.softcap_f32 = static_cast<float>(p.softcap);
  p.scale_over_softcap = p.softcap > 0 ? static_cast<float>(p.scale / p.softcap) : 0;
  p.heads_per_kv_head = static_cast<int32_t>(p.q.shape[1] / p.k.shape[1]);
  p.adds_terms = present(p.bias) || present(p.alibi_slopes);
  if (p.k.shape[0] == 0) p.max_kv_len = 0;  // an empty pool, whatever the lengths on the GPU say
  return upload_operands<fmha_attention>(p, call);
}

int32_t accept_aligned_rows(const fmha_attention& a, fmha_message* why) {
  return accept_all_with_channels(a, [&](const char* name, const fmha_tensor& t) {
    const int piece = 16 / element_size(t.dtype);
    if (t.shape[3] % piece) {
      return FMHA_DECLINE(why, "the head dim of %s, %d, is not a multiple of %d", name,
                          int(t.shape[3]), piece);
    }
    if (has_aligned_rows(t)) return 1;
    return FMHA_DECLINE(why, "the rows of %s are not contiguous and aligned to 16 bytes", name);
  });
}

}  // namespace fmha::cuda
