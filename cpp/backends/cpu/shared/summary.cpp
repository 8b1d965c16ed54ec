#include "shared/summary.hpp"

#include <algorithm>

#include "shared/task.hpp"
#include "shared/workers.hpp"

namespace fmha::cpu {
namespace {

fmha_block tile_of(fmha_block entry) {
  return {std::max(kSummaryTile.rows / entry.rows, 1) * entry.rows,
          std::max(kSummaryTile.keys / entry.keys, 1) * entry.keys};
}

}  // namespace

bool summarise(AttentionJob& job, SummariseBand* summarise_band, double multiply_adds,
               bool has_tiled_tasks) {
  const fmha_attention& a = job.a;
  // The keys that tiles skip change the order of sums. So under batch invariance each sequence has
  // tiles without padding, and the options alone say whether there are any.
  const bool by_sequence = job.is_batch_invariant && !sequences_are_alike(a);
  const auto is_worthwhile = [&](double entries) {
    if (job.is_batch_invariant) return a.window_left == FMHA_UNBOUNDED;
    return entries * double(a.q.shape[3] + a.v.shape[3]) <= multiply_adds;
  };
  const auto summarise_array = [&](const fmha_tensor& t, fmha_block entry, Summary& summary) {
    if (!present(t) || a.max_q_len == 0 || a.max_kv_len == 0) return true;
    if (!has_tiled_tasks && is_one_pair(entry)) return true;
    summary.entry = entry;
    const fmha_block tile = summary.tile = tile_of(entry);
    const int64_t sizes[] = {a.sequences, a.q.shape[1], ceil_div(a.max_q_len, tile.rows),
                             ceil_div(a.max_kv_len, tile.keys)};
    int64_t tiles = 1;
    for (int axis = 0; axis < 4; ++axis)
      tiles *= summary.shape[axis] = t.stride[axis] || (axis == 0 && by_sequence) ? sizes[axis] : 1;
    const double entries =
        double(tiles) * (tile.keys / entry.keys) * (t.stride[2] ? tile.rows / entry.rows : 1);
    if (!is_worthwhile(entries)) return true;
    summary.effects = static_cast<uint8_t*>(job.call->scratch(job.call, tiles));
    if (!summary.effects) return false;
    parallel_for(job.call, tiles / summary.shape[3], workers_for(job.call, 8 * entries),
                 [&](int64_t band, int32_t) { summarise_band(job, t, summary, band); });
    return true;
  };
  return summarise_array(a.mask, a.mask_block, job.mask_summary) &&
         summarise_array(a.bias, kOnePair, job.bias_summary);
}

}  // namespace fmha::cpu
