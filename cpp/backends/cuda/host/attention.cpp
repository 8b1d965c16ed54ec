#include "host/attention.hpp"

#include <utility>

namespace fmha::cuda {

bool stage(const fmha_attention& attention, fmha_call* call, Problem& p) {
  static_cast<fmha_attention&>(p) = attention;
  p.scale_f32 = static_cast<float>(p.scale);
  p.softcap_f32 = static_cast<float>(p.softcap);
  p.scale_over_softcap = p.softcap > 0 ? static_cast<float>(p.scale / p.softcap) : 0;
  p.heads_per_kv_head = static_cast<int32_t>(p.q.shape[1] / p.k.shape[1]);
  if (p.k.shape[0] == 0) p.max_kv_len = 0;  // an empty pool, whatever the lengths on the GPU say
  for (fmha_tensor* t : {&p.mask, &p.bias, &p.alibi_slopes, &p.sinks, &p.q_eff_lens, &p.kv_eff_lens,
                         &p.seqstart_q, &p.seqstart_k, &p.page_table}) {
    if (present(*t) && !t->on_gpu && !call->upload_tensor(call, t)) return false;
  }
  return true;
}

int32_t accept_aligned_rows(const fmha_attention& a, fmha_message* why) {
  using Named = std::pair<const char*, const fmha_tensor*>;
  for (const auto& [name, t] : {Named{"q", &a.q}, {"k", &a.k}, {"v", &a.v}, {"out", &a.out}}) {
    const int piece = 16 / element_size(t->dtype);
    if (t->shape[3] % piece) {
      return FMHA_DECLINE(why, "the head dim of %s, %d, is not a multiple of %d", name,
                          int(t->shape[3]), piece);
    }
    if (!has_aligned_rows(*t)) {
      return FMHA_DECLINE(why, "the rows of %s are not contiguous and aligned to 16 bytes", name);
    }
  }
  return 1;
}

}  // namespace fmha::cuda
