// Choosing and launching the mma.sync attention kernels, decode included.
#include "sm80/forward/launch.hpp"

#include "sm80/shared/limits.hpp"

namespace fmha::cuda::sm80::forward {

Pace pace_of(const fmha_kernel* kernel, const Function& function, const Outline& o, float rows) {
  const float channels = kernel->head_dim + kernel->head_dim_v;
  const float terms = o.features & FMHA_BIAS                     ? 1.5
                      : o.features & (FMHA_ALIBI | FMHA_SOFTCAP) ? 1.2
                                                                 : 1;
  const bool repeats_scores = kernel->head_dim_v > 256;  // in two warps
  const float size = terms * kernel->tile[1] / 64 * (repeats_scores ? 1.6f : 1);
  Pace pace{.launch = 1550,
            .job = 2700 + 2.5f * channels,
            .step = 0,
            .lone_step = 0,
            .jobs_at_once = float(function.resident_blocks)};
  if (kernel->tile[0] == 16) {
    pace.step = size * (50 + 1.53f * channels);
    pace.lone_step = size * (loads_ahead(kernel) ? 230 + 1.3f * channels : 510 + channels);
    if (o.kv_element_bytes == 1) pace.lone_step *= 0.55f;
    if (o.length * o.group() > rows) pace.waste = 1.4f;  // several tiles read the same keys
    pace.joins_in_cluster = is_for_hopper(kernel);
    return pace;
  }
  // With options, a warp that has no rows skips its products.
  const bool has_options = kernel->features & FMHA_BIAS;
  const float full = (o.kv_element_bytes == 1 ? 1.4f : 1) * size * kernel->tile[0] / 64 *
                     ((has_options ? 420 : 200) + 2.5f * channels);
  pace.step = full * (has_options ? 0.68f + 0.32f * rows / kernel->tile[0] : 1);
  pace.lone_step = full * (has_options ? 1.42f : 1.2f);
  if (!loads_ahead(kernel)) pace.waste = 1.15f;
  return pace;
}

int32_t accept(const fmha_kernel* kernel, const fmha_problem& problem, fmha_message* why) {
  const fmha_attention& a = problem.attention;
  if (kernel->features & FMHA_DROPOUT && !accept_only_dropout(problem, why)) return 0;
  return accept_aligned_rows(a, why) && accept_scale(kernel, a, why) &&
         accept_stride("k", a.k, why) && accept_stride("v", a.v, why);
}

namespace {

Pace own_pace(const fmha_kernel* kernel, const Outline& o, float rows) {
  return pace_of(kernel, function_of(kernel), o, rows);
}

}  // namespace

int32_t rate(const fmha_kernel* kernel, const fmha_problem* problem, const fmha_device_info* device,
             fmha_message* why) {
  return accept(kernel, *problem, why) ? split_kv::rate<own_pace>(kernel, *problem, device, why)
                                       : 0;
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                   fmha_message* error) {
  return split_kv::launch(kernel, *problem, own_pace, call, error);
}

}  // namespace fmha::cuda::sm80::forward
