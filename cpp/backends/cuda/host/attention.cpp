#include "host/attention.hpp"

#include <algorithm>
#include <numbers>

namespace fmha::cuda {

bool stage(const fmha_problem& problem, fmha_call* call, Problem& p) {
  static_cast<fmha_attention&>(p) = problem.attention;
  p.scale_f32 = static_cast<float>(p.scale);
  p.scale_log2e = p.scale_f32 * std::numbers::log2e_v<float>;
  p.softcap_f32 = static_cast<float>(p.softcap);
  p.scale_over_softcap = p.softcap > 0 ? static_cast<float>(p.scale / p.softcap) : 0;
  p.heads_per_kv_head = static_cast<int32_t>(p.q.shape[1] / std::max<int64_t>(p.k.shape[1], 1));
  p.value_scale_f32 = static_cast<float>(p.value_scale);
  p.kv_element_bytes = element_size(p.k.dtype);
  p.page_size = Divisor::of(std::max(page_size_of(p), 1));
  p.adds_terms = present(p.bias) || present(p.alibi_slopes);
  p.dropout = dropout_of(problem);
  p.dropout_scale = p.dropout.scale<double>();
  p.dropout_scale_f32 = p.dropout.scale<float>();
  p.ranges = present(p.key_ranges) ? range_count(p) : 0;
  p.range_pairs = std::max((p.ranges + 1) / 2, 1);
  p.has_dense_mask = has_dense_mask(p);
  p.has_blocks = present(p.mask) && !p.has_dense_mask;
  p.is_sparse = is_sparse(p);
  if (p.has_blocks) {
    p.block_rows = Divisor::of(p.mask_block.rows);
    p.block_keys = Divisor::of(p.mask_block.keys);
  }
  if (p.k.shape[0] == 0) p.max_kv_len = 0;  // an empty pool, whatever the lengths on the GPU say
  return upload_operands<fmha_attention>(p, call);
}

int32_t accept_scale(const fmha_kernel* kernel, const fmha_attention& a, fmha_message* why) {
  if (kernel->features & FMHA_BIAS || (a.scale >= 1e-30 && a.scale <= 1e30)) return 1;
  return FMHA_DECLINE(why, "needs a positive scale from 1e-30 to 1e30, not %g", a.scale);
}

int32_t accept_only_dropout(const fmha_problem& problem, fmha_message* why) {
  return problem.features & FMHA_DROPOUT ? 1 : FMHA_DECLINE(why, "is only for calls with dropout");
}

}  // namespace fmha::cuda
