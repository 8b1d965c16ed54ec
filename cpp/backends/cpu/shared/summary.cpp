#include "shared/summary.hpp"

#include "shared/task.hpp"
#include "shared/workers.hpp"

namespace fmha::cpu {

bool summarise(AttentionJob& job, SummariseBand* summarise_band, double multiply_adds) {
  const fmha_attention& a = job.a;
  // The keys that tiles skip change the order of sums. So under batch invariance each sequence has
  // tiles without padding, and the options alone say whether there are any.
  const bool by_sequence = job.is_batch_invariant && !sequences_are_alike(a);
  const auto is_worthwhile = [&](double pairs) {
    if (job.is_batch_invariant) return a.window_left == FMHA_UNBOUNDED;
    return pairs * double(a.q.shape[3] + a.v.shape[3]) <= multiply_adds;
  };
  const auto summarise_array = [&](const fmha_tensor& t, Summary& summary) {
    if (!present(t) || a.max_kv_len == 0) return true;
    const int64_t sizes[] = {a.sequences, a.q.shape[1], ceil_div(a.max_q_len, kSummaryRows),
                             ceil_div(a.max_kv_len, kKeysPerWord)};
    int64_t tiles = 1;
    for (int axis = 0; axis < 4; ++axis)
      tiles *= summary.shape[axis] = t.stride[axis] || (axis == 0 && by_sequence) ? sizes[axis] : 1;
    const double pairs = double(tiles) * kKeysPerWord * (t.stride[2] ? kSummaryRows : 1);
    if (!is_worthwhile(pairs)) return true;
    summary.effects = static_cast<uint8_t*>(job.call->scratch(job.call, tiles));
    if (!summary.effects) return false;
    parallel_for(job.call, tiles / summary.shape[3], workers_for(job.call, 8 * pairs),
                 [&](int64_t band, int32_t) { summarise_band(job, t, summary, band); });
    return true;
  };
  return summarise_array(a.mask, job.mask_summary) && summarise_array(a.bias, job.bias_summary);
}

}  // namespace fmha::cpu
