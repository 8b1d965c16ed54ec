#include "shared/summary.hpp"

#include "shared/task.hpp"
#include "shared/workers.hpp"

namespace fmha::cpu {

bool summarise(AttentionJob& job, SummariseBand* summarise_band, double multiply_adds) {
  // Tiles take in a sequence's padding, and the keys that they skip change the order of sums.
  if (job.is_batch_invariant) return true;
  const fmha_attention& a = job.a;
  const auto summarise_array = [&](const fmha_tensor& t, Summary& summary) {
    if (!present(t) || a.max_kv_len == 0) return true;
    const int64_t sizes[] = {a.sequences, a.q.shape[1], ceil_div(a.max_q_len, kSummaryRows),
                             ceil_div(a.max_kv_len, kKeysPerWord)};
    int64_t tiles = 1;
    for (int axis = 0; axis < 4; ++axis)
      tiles *= summary.shape[axis] = t.stride[axis] ? sizes[axis] : 1;
    const double pairs = double(tiles) * kKeysPerWord * (t.stride[2] ? kSummaryRows : 1);
    if (pairs * double(a.q.shape[3] + a.v.shape[3]) > multiply_adds) return true;
    summary.effects = static_cast<uint8_t*>(job.call->scratch(job.call, tiles));
    if (!summary.effects) return false;
    parallel_for(job.call, tiles / summary.shape[3], workers_for(job.call, 8 * pairs),
                 [&](int64_t band, int32_t) { summarise_band(job, t, summary, band); });
    return true;
  };
  return summarise_array(a.mask, job.mask_summary) && summarise_array(a.bias, job.bias_summary);
}

}  // namespace fmha::cpu
