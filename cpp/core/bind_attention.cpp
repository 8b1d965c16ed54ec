// The checks that every call repeats, even through a plan: addresses and contents.
#include "attention_checks.hpp"
#include "result.hpp"

namespace fmha {

bool takes_long_to_bind(const Description& description) {
  const fmha_attention& a = description.problem.attention;
  const int64_t pages = present(a.page_table) && !a.page_table.on_gpu ? a.page_table.shape[1] : 0;
  return is_integer(a.mask.dtype) || a.sequences * (1 + pages) > 1 << 16;
}

void bind_attention(const Arguments& arguments, const AttentionOptions& options, Call& call,
                    bool (*poll_interrupt)()) {
  Interruption interruption(poll_interrupt);
  fmha_attention& a = call.problem.attention;
  call.home = home_of(arguments);
  const std::pair<Argument, fmha_tensor*> inputs[] = {{arg_q, &a.q},
                                                      {arg_k, &a.k},
                                                      {arg_v, &a.v},
                                                      {arg_mask, &a.mask},
                                                      {arg_bias, &a.bias},
                                                      {arg_alibi_slopes, &a.alibi_slopes},
                                                      {arg_sinks, &a.sinks},
                                                      {arg_q_eff_lens, &a.q_eff_lens},
                                                      {arg_kv_eff_lens, &a.kv_eff_lens},
                                                      {arg_seqstart_q, &a.seqstart_q},
                                                      {arg_seqstart_k, &a.seqstart_k},
                                                      {arg_page_table, &a.page_table}};
  for (const auto& [argument, tensor] : inputs) {
    if (!arguments[argument]) continue;
    tensor->data = arguments[argument].data;
    if (is_index(argument))
      bind_indices(arguments[argument], argument, *tensor, call, interruption);
  }
  const Array& out = destination(arguments, call.fresh_out);
  a.out = to_tensor(out, layout_axes(out.ndim, options));
  check_lengths(arguments, options, a, interruption);
  if (is_integer(a.mask.dtype))
    check_mask(a, distinct_sequences(arguments, a.sequences), interruption);
}

}  // namespace fmha
