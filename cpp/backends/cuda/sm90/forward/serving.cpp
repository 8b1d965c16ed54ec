// Choosing and launching the Hopper attention kernels whose work the GPU schedules.
#include "schedule/launch.hpp"
#include "sm80/shared/limits.hpp"
#include "sm90/forward/launch.hpp"

namespace fmha::cuda::sm90::forward::serving {
namespace {

// A kernel that lacks the last declines small pages.
enum Functions { kPackMask = schedule::kFunctions, kAttendByRows };

Copies copies_for(const fmha_kernel* kernel, int page_size) {
  if (is_fp8(kernel->dtype)) return Copies::kByEngine;
  return accept_page_size(kernel, page_size, nullptr) ? Copies::kByThreeWarps : Copies::kByRows;
}

float estimate(const fmha_kernel* kernel, const Outline& o) {
  return schedule::estimate(o, divide(kernel, o, copies_for(kernel, o.page_size)).time);
}

// A job has one scale for its scores and one for its values.
int32_t accept_scales(const fmha_attention& a, fmha_message* why) {
  const auto differ_by_key = [&](const fmha_tensor& scales) {
    return scales.stride[2] || (present(a.page_table) && scales.stride[0]);
  };
  if (!a.q_scale.stride[2] && !differ_by_key(a.k_scale) && !differ_by_key(a.v_scale)) return 1;
  return FMHA_DECLINE(why, "takes scales for a tensor or a head, and not for a token or a page");
}

}  // namespace

int32_t rate(const fmha_kernel* kernel, const fmha_problem* problem, const fmha_device_info* device,
             fmha_message* why) {
  const fmha_attention& a = problem->attention;
  if (!accept(kernel, *problem, why) || !schedule::accept_counts(a, why)) return 0;
  if (!sm80::accept_stride("k", a.k, why) || !sm80::accept_stride("v", a.v, why)) return 0;
  if (!has_function(kernel, kAttendByRows) && !accept_page_size(kernel, page_size_of(a), why))
    return 0;
  if (!accept_scales(a, why)) return 0;
  return rate_by(estimate, kernel, *problem, device);
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                   fmha_message* error) {
  const fmha_attention& a = problem->attention;
  const int workers = call->device->multiprocessors;
  const schedule::Staffing many{.tile_rows = tile_rows(kernel),
                                .group = 1,
                                .workers = workers,
                                .overhead_keys = 192,
                                .least_keys_log2 = 9};
  schedule::Launch scheduled(kernel, *problem, many, true, call);
  Params params{};
  if (!stage(*problem, call, params.problem)) return FMHA_OUT_OF_MEMORY;
  if (has_dense_mask(a) && scheduled.has_many_rows() && a.sequences && a.max_kv_len) {
    FMHA_TRY(pack_mask(function_of(kernel, kPackMask), params.problem, tile_keys(kernel),
                       params.mask, call, error));
    // The summaries of tiles count a sequence's padding too.
    if (problem->features & FMHA_BATCH_INVARIANT) params.mask.coverage = nullptr;
  }
  FMHA_TRY(scheduled.plan(params.problem, error, tiles_of(kernel)));
  if (!scheduled.has_many_rows()) return scheduled.finish(error);

  const Copies copies = copies_for(kernel, page_size_of(a));
  FMHA_TRY(describe_rows(kernel, a, copies, params, error));
  const split_kv::Partition partition = scheduled.params_for(schedule::kManyRows).partition;
  params.queue = partition.queue;
  params.chart = partition.chart;
  params.partial_softmax = partition.partial_softmax;
  params.partial_out = static_cast<float*>(partition.partial_out);
  params.has_short_offsets = has_short_offsets(a.k) && has_short_offsets(a.v);
  params.runs_at_once = workers;
  const Grid grid{.blocks = {scheduled.blocks_for(schedule::kManyRows), 1, 1},
                  .overlaps_previous = true};
  const int index = copies == Copies::kByRows ? int{kAttendByRows} : schedule::kAttendToMany;
  FMHA_TRY(enqueue(function_for(a, kernel, index), grid, &params, call, error));
  return scheduled.finish(error);
}

}  // namespace fmha::cuda::sm90::forward::serving
