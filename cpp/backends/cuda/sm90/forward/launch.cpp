// Choosing and launching the Hopper attention kernels.
#include "sm90/forward/launch.hpp"

#include <algorithm>

#include "sm90/forward/bias_map.hpp"
#include "split_kv/launch.hpp"

namespace fmha::cuda::sm90::forward {
namespace {

enum Functions { kAttend, kCombine, kPackMask, kAttendToSplit, kSurvey, kOrderJobs, kAlignBias };

// Fewer rows to a copy would leave the copy engine behind the tensor cores.
constexpr int kSmallestBox = 8;
// What the splits' results may take, and what the grid that combines them can hold.
constexpr float kMostPartialBytes = 128 << 20;
constexpr int64_t kMostSplitRows = 1 << 15;
// Beyond these, a slope in the units of a product could leave float32's range.
constexpr double kLeastAlibiScale = 1e-8, kGreatestAlibiScale = 1e8;

// No fewer than the runs of rows that there are.
int64_t run_limit(const fmha_attention& a, int job_rows) {
  int64_t runs = a.sequences * ceil_div(a.max_q_len, job_rows);
  if (present(a.seqstart_q)) runs = std::min(runs, a.q.shape[2] / job_rows + a.sequences);
  return runs * a.q.shape[1];
}

// For a kernel that always applies one option.
int32_t accept_lone_option(const fmha_kernel* kernel, const fmha_attention& a, fmha_message* why) {
  if (has_all_options(kernel)) return 1;
  if (copies_bias(kernel)) return accept_bias(a, why);
  if (kernel->features & FMHA_SOFTCAP && !(a.softcap >= 1e-30 && a.softcap <= kWidestFastCap)) {
    return FMHA_DECLINE(why, "is only for calls with a softcap from 1e-30 to %g", kWidestFastCap);
  }
  if (kernel->features & FMHA_ALIBI &&
      !(present(a.alibi_slopes) && a.scale >= kLeastAlibiScale && a.scale <= kGreatestAlibiScale)) {
    return FMHA_DECLINE(why, "is only for calls with alibi_slopes and a scale from %g to %g",
                        kLeastAlibiScale, kGreatestAlibiScale);
  }
  return 1;
}

int32_t accept_options(const fmha_kernel* kernel, const fmha_problem& problem, fmha_message* why) {
  const fmha_attention& a = problem.attention;
  if (kernel->features & FMHA_DROPOUT && !accept_only_dropout(problem, why)) return 0;
  return accept_lone_option(kernel, a, why) && accept_scale(kernel, a, why);
}

int32_t accept_counts(const fmha_kernel* kernel, const fmha_attention& a, fmha_message* why) {
  if (a.sequences > FMHA_MAX_LENGTH || run_limit(a, tile_rows(kernel)) > FMHA_MAX_LENGTH ||
      (has_dense_mask(a) && packed_blocks(a, tile_keys(kernel)) > FMHA_MAX_LENGTH)) {
    return FMHA_DECLINE(why, "the problem has more than 2^30 tiles");
  }
  return 1;
}

template <Copies kCopies>
float estimate(const fmha_kernel* kernel, const Outline& o) {
  return divide(kernel, o, kCopies).time * (o.dv > kMostValueChannels ? 2 : 1);
}

fmha_status run(const fmha_kernel* kernel, const fmha_problem& problem, Copies copies,
                fmha_call* call, fmha_message* error) {
  const fmha_attention& a = problem.attention;
  Params params;
  FMHA_TRY(describe_rows(kernel, a, copies, params, error));
  if (!stage(problem, call, params.problem)) return FMHA_OUT_OF_MEMORY;

  // Pairs are not persistent, since both blocks would have to draw the same tickets.
  const int cluster = blocks_of(kernel), workers = call->device->multiprocessors / cluster;
  const int splits = divide(kernel, Outline(problem, call->device), copies).splits;
  params.splits = Divisor::of(splits);
  params.runs_at_once = workers / splits;
  params.job_limit = static_cast<int32_t>(run_limit(a, tile_rows(kernel)) * splits);
  params.tickets = nullptr;
  if (cluster == 1 && params.job_limit > workers)
    FMHA_TRY(find_tickets(call, params.tickets, error));
  if (copies_bias(kernel)) {
    FMHA_TRY(
        map_bias(function_of(kernel, kAlignBias), params.problem.bias, params.bias, call, error));
  }
  params.mask = {};
  if (has_dense_mask(a) && params.job_limit && a.max_kv_len) {
    FMHA_TRY(pack_mask(function_of(kernel, kPackMask), params.problem, tile_keys(kernel),
                       params.mask, call, error));
  }
  FMHA_TRY(sparse::survey(kernel, kSurvey, params.problem, tiles_of(kernel), a.max_q_len,
                          params.chart, call, error));
  params.jobs = {};
  if (is_sparse(a) && params.job_limit > workers) {
    FMHA_TRY(sparse::order_jobs(function_of(kernel, kOrderJobs), params.problem, params.chart,
                                std::max(params.runs_at_once, 1), params.jobs, call, error));
  }

  // Blocks without a job still help to clear the padding.
  const int64_t for_padding =
      a.q.shape[0] * a.q.shape[1] * ceil_div(a.q.shape[2], tile_rows(kernel));
  const int64_t for_jobs = cluster > 1 ? params.job_limit : std::min(params.job_limit, workers);
  const int64_t blocks = std::max(for_jobs, std::min<int64_t>(for_padding, workers)) * cluster;
  const Grid grid{
      .blocks = {uint32_t(blocks), 1, 1}, .cluster = uint32_t(cluster), .overlaps_previous = true};
  if (splits == 1) return enqueue(function_for(a, kernel, kAttend), grid, &params, call, error);

  split_kv::Params combining{params.problem, split_kv::by_heads(a, splits)};
  if (!split_kv::prepare_to_combine(combining, call)) return FMHA_OUT_OF_MEMORY;
  params.partial_softmax = combining.partition.partial_softmax;
  params.partial_out = static_cast<float*>(combining.partition.partial_out);
  FMHA_TRY(enqueue(function_for(a, kernel, kAttendToSplit), grid, &params, call, error));
  return split_kv::combine(kernel, combining, call, error);
}

fmha_status in_slices_of_values(const fmha_kernel* kernel, const fmha_problem& problem,
                                Copies copies, fmha_call* call, fmha_message* error) {
  const fmha_attention& a = problem.attention;
  const int64_t channels = a.v.shape[3];
  if (channels <= kMostValueChannels) return run(kernel, problem, copies, call, error);
  for (int64_t first = 0; first < channels; first += kMostValueChannels) {
    fmha_problem slice = problem;
    for (fmha_tensor* t : {&slice.attention.v, &slice.attention.out}) {
      t->data = static_cast<uint16_t*>(t->data) + first * t->stride[3];
      t->shape[3] = std::min<int64_t>(channels - first, kMostValueChannels);
    }
    FMHA_TRY(run(kernel, slice, copies, call, error));
  }
  return FMHA_OK;
}

}  // namespace

int32_t accept(const fmha_kernel* kernel, const fmha_problem& problem, fmha_message* why) {
  const auto mappable = [&](const char* name, const fmha_tensor& t) {
    return accept_aligned(name, t, why) && accept_mappable(name, t, why);
  };
  return accept_options(kernel, problem, why) &&
         accept_all_with_channels(problem.attention, mappable) &&
         accept_counts(kernel, problem.attention, why);
}

int32_t accept_page_size(const fmha_kernel* kernel, int page_size, fmha_message* why) {
  if (box_rows(page_size, tile_keys(kernel)) >= kSmallestBox) return 1;
  return FMHA_DECLINE(why, "the page size, %d, is not a multiple of %d", page_size, kSmallestBox);
}

Division divide(const fmha_kernel* kernel, const Outline& o, Copies copies) {
  Load load = load_of(o, 1, tile_rows(kernel), tile_keys(kernel));
  const Pace pace = pace_of(kernel, o, load.rows, copies);
  const int workers = o.multiprocessors / blocks_of(kernel);
  // The splits' results have room for the longest sequence in each one's place.
  const float partial_bytes = 4.f * o.sequences * o.heads * o.longest * o.dv;
  load.bytes /= blocks_of(kernel);
  load.partial_bytes = partial_bytes / blocks_of(kernel);
  // A dense mask may leave many splits nothing to do, so there must be more of them.
  Load expected = load;
  if ((o.features & (FMHA_MASK | FMHA_MASK_BLOCK)) == FMHA_MASK) expected.mean_steps /= 2;
  int splits = quickest_division(expected, pace, workers).splits;
  if (splits * partial_bytes > kMostPartialBytes || o.longest > kMostSplitRows) splits = 1;
  return {splits, time_of(load, pace, workers, splits)};
}

fmha_status describe_rows(const fmha_kernel* kernel, const fmha_attention& a, Copies copies,
                          Params& params, fmha_message* error) {
  if (copies == Copies::kByWarps) {
    params = {};
    params.piece_bytes = {piece_bytes(a.q), piece_bytes(a.k), piece_bytes(a.v), piece_bytes(a.out)};
    return FMHA_OK;
  }
  const int key_rows = box_rows(page_size_of(a), tile_keys(kernel));
  FMHA_TRY(map_rows(a.q, 64, params.q, error, kernel->tile[2]));
  FMHA_TRY(map_rows(a.k, key_rows, params.k, error, kernel->tile[2]));
  FMHA_TRY(map_rows(a.v, key_rows, params.v, error));
  return map_rows(a.out, 16, params.out, error);
}

int32_t rate(const fmha_kernel* kernel, const fmha_problem* problem, const fmha_device_info* device,
             fmha_message* why) {
  if (!accept(kernel, *problem, why) ||
      !accept_page_size(kernel, page_size_of(problem->attention), why))
    return 0;
  return rate_by(estimate<Copies::kByEngine>, kernel, *problem, device);
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                   fmha_message* error) {
  return in_slices_of_values(kernel, *problem, Copies::kByEngine, call, error);
}

namespace unaligned {

int32_t rate(const fmha_kernel* kernel, const fmha_problem* problem, const fmha_device_info* device,
             fmha_message* why) {
  const fmha_attention& a = problem->attention;
  if (!accept_options(kernel, *problem, why) || !accept_counts(kernel, a, why)) return 0;
  return rate_by(estimate<Copies::kByWarps>, kernel, *problem, device);
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                   fmha_message* error) {
  return in_slices_of_values(kernel, *problem, Copies::kByWarps, call, error);
}

}  // namespace unaligned
}  // namespace fmha::cuda::sm90::forward
