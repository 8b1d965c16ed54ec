#include "sparse/launch.hpp"

namespace fmha::cuda::sparse {

bool differs_by_head(const Problem& p) {
  return (p.ranges && p.key_ranges.stride[1]) || (p.has_blocks && p.mask.stride[1]);
}

bool lay_out(const Problem& p, Tiles tiles, int64_t longest, Chart& chart, fmha_call* call) {
  const int64_t per_sequence = ceil_div(longest * tiles.group, tiles.rows);
  const int64_t separate = per_sequence * p.sequences;
  const int64_t concatenated = p.q.shape[2] * tiles.group / tiles.rows + p.sequences;
  const bool concatenates = present(p.seqstart_q) && concatenated < separate;
  const int64_t head_groups = p.q.shape[1] / tiles.group;
  const int band_rows = tiles.band_rows ? tiles.band_rows : tiles.rows;
  const int32_t words = std::max<int64_t>(ceil_div(p.max_kv_len, 32 * tiles.keys), 1);
  const int32_t patches_of_ranges = most_patches(p.ranges, tiles.rows / band_rows);
  chart = {.lines = nullptr,
           .patches = nullptr,
           .bounds = nullptr,
           .tile_rows = Divisor::of(tiles.rows),
           .group = Divisor::of(tiles.group),
           .band_rows = band_rows,
           .tile_keys = tiles.keys,
           .per_sequence = int32_t(concatenates ? 0 : per_sequence),
           .count = int32_t(concatenates ? concatenated : separate),
           .planes = int32_t(differs_by_head(p) ? head_groups : std::min<int64_t>(head_groups, 1)),
           .words = words,
           .capacity = p.has_blocks ? words : std::min(words, patches_of_ranges)};

  const int64_t lines = int64_t{chart.planes} * chart.count;
  const int64_t line_bytes = round_up(lines * sizeof(Line) + 1, 256);
  const int64_t patches = lines * chart.capacity, bounds = lines * tiles.rows * p.range_pairs;
  void* memory =
      call->scratch(call, line_bytes + patches * sizeof(Patch) + bounds * sizeof(Bounds));
  if (!memory) return false;
  chart.lines = static_cast<Line*>(memory);
  chart.patches = reinterpret_cast<Patch*>(static_cast<char*>(memory) + line_bytes);
  chart.bounds = reinterpret_cast<Bounds*>(chart.patches + patches);
  return true;
}

Grid grid_to_survey(const fmha_kernel* kernel, const Chart& chart) {
  return {.blocks = {uint32_t(chart.planes * chart.count), 1, 1},
          .overlaps_previous = is_for_hopper(kernel)};
}

fmha_status survey(const fmha_kernel* kernel, int function, const Problem& p, Tiles tiles,
                   int64_t longest, Chart& chart, fmha_call* call, fmha_message* error) {
  chart = {};
  if (!p.is_sparse) return FMHA_OK;
  if (!lay_out(p, tiles, longest, chart, call)) return FMHA_OUT_OF_MEMORY;
  const SurveyParams params{p, chart};
  const Grid grid = grid_to_survey(kernel, chart);
  if (!grid.blocks[0]) return FMHA_OK;
  return enqueue(function_of(kernel, function), grid, &params, call, error);
}

fmha_status order_jobs(Function& function, const Problem& p, const Chart& chart, int workers,
                       JobList& list, fmha_call* call, fmha_message* error) {
  const int heads = p.q.shape[1];
  list.numbers =
      static_cast<uint32_t*>(call->scratch(call, sizeof(uint32_t) * chart.count * heads));
  if (!list.numbers) return FMHA_OUT_OF_MEMORY;
  // A blank line's job tells its worker to stop, so those must all come last.
  const bool has_blanks = present(p.seqstart_q) || present(p.q_eff_lens);
  list.unlisted = has_blanks ? 0 : workers;
  const OrderParams params{chart, list, heads, workers};
  return enqueue(function, {.overlaps_previous = true}, &params, call, error);
}

}  // namespace fmha::cuda::sparse
