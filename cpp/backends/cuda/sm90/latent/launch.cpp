// Choosing and launching the latent attention kernels.
#include "schedule/launch.hpp"

#include "host/attention.hpp"
#include "sm90/latent/params.hpp"

namespace fmha::cuda::sm90::latent {
namespace {

constexpr int kSmallestBox = 16;  // below which copying row by row is quicker

float estimate(const fmha_kernel*, const Outline& o) {
  const Load load = load_of(o, o.group(), kRows, kKeys);
  const Pace pace{.launch = 2500,
                  .job = 4000,
                  .step = 1500,
                  .lone_step = 1500,
                  .jobs_at_once = 1,
                  .waste = float(o.d) / (o.d + o.dv)};
  const float time = quickest_division(load, pace, o.multiprocessors).time;
  // Narrower heads would pay for all the channels.
  return o.d > 256 ? schedule::estimate(o, time) : 2 * time;
}

}  // namespace

int32_t rate(const fmha_kernel* kernel, const fmha_problem* problem, const fmha_device_info* device,
             fmha_message* why) {
  const fmha_attention& a = problem->attention;
  if (!a.v_is_in_k) return FMHA_DECLINE(why, "needs v to be a view of k's first channels");
  if (!accept_aligned_rows(a, why) || !accept_scale(kernel, a, why) ||
      !schedule::accept_counts(a, why)) {
    return 0;
  }
  return rate_by(estimate, kernel, *problem, device);
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                   fmha_message* error) {
  Problem p;
  if (!stage(*problem, call, p)) return FMHA_OUT_OF_MEMORY;
  const schedule::Staffing staffing{.tile_rows = kRows,
                                    .group = p.heads_per_kv_head,
                                    .workers = call->device->multiprocessors,
                                    .overhead_keys = 128,
                                    .least_keys_log2 = 7};
  schedule::Launch scheduled(kernel, *problem, staffing, false, call);
  FMHA_TRY(scheduled.plan(p, error));
  if (!scheduled.has_many_rows()) return scheduled.finish(error);

  const int rows = box_rows(page_size_of(p), kKeys);
  Params params{.k = {},
                .shared = scheduled.params_for(schedule::kManyRows),
                .copies_rows = rows < kSmallestBox || !accept_mappable("k", p.k, nullptr),
                .holds_back = p.heads_per_kv_head * p.max_q_len > kRows};
  if (!params.copies_rows) FMHA_TRY(map_rows(p.k, rows, params.k, error));
  const Grid grid{.blocks = {scheduled.blocks_for(schedule::kManyRows), 1, 1},
                  .overlaps_previous = true};
  FMHA_TRY(enqueue(function_of(kernel, schedule::kAttendToMany), grid, &params, call, error));
  return scheduled.finish(error);
}

}  // namespace fmha::cuda::sm90::latent
