#include "sm90/forward/pace.hpp"

#include "sm90/shared/row_map.hpp"

namespace fmha::cuda::sm90::forward {

Pace pace_of(const fmha_kernel* kernel, const Outline& o, float rows, Copies copies) {
  const bool is_pair = blocks_of(kernel) > 1, by_warps = copies == Copies::kByWarps;
  const bool has_options = has_all_options(kernel);
  const int value_channels = std::min(kernel->head_dim_v, kMostValueChannels);
  // In fp8, two channels take as long as one.
  const float channels =
      (kernel->head_dim + value_channels) / blocks_of(kernel) * element_size(kernel->dtype) / 2;
  const float groups = (int(rows) + 63) / 64, idle_groups = kernel->tile[0] / 64 - groups;

  // For one key, by 64 rows.
  float softmax = 0.86f + 2.3f * is_pair + 0.3f * by_warps;
  if (has_options) {
    softmax += o.loose_bias_bytes > 0 ? 7 : o.features & FMHA_BIAS ? 5 : 2;
  } else if (copies_bias(kernel)) {
    softmax += 2.2f;
  } else if (kernel->features & (FMHA_SOFTCAP | FMHA_ALIBI)) {
    softmax += kernel->features & FMHA_SOFTCAP ? 0.56f : 0.3f;
  }
  if (kernel->features & FMHA_DROPOUT) softmax += 3;
  const float products = 0.0138f * channels;
  const float piece_time = o.piece_bytes == 8 ? 0.033 : o.piece_bytes == 4 ? 0.048 : 0.237;
  const float copying = by_warps ? 2.7f + piece_time * channels : 0.0246f * channels;

  // A warpgroup that is alone has nobody to hide its softmax.
  const float busy = groups * (softmax + products), alone = 3.2f * softmax + products;
  float step = 320 + kernel->tile[1] * std::max({busy, alone, copying});
  if (copies == Copies::kByEngine) {
    const float boxes =
        channels / kernel->tile[2] * kernel->tile[1] / box_rows(o.page_size, kernel->tile[1]);
    step = std::max(step, 85 * boxes);
  }
  if (copies == Copies::kByRows) step *= 1.3f;
  if (kernel->tile[2] < 64) step *= 1.02f;
  if (!loads_ahead(kernel)) step *= 1.6f;
  const bool aligns_bias = copies_bias(kernel) && o.loose_bias_bytes > 0;
  const float aligning = aligns_bias ? 1500 + o.loose_bias_bytes / (9 * o.multiprocessors) : 0;
  return {.launch = (o.features & FMHA_MASK ? 8300 : 4500) + aligning,
          .job = 750 + 2.9f * channels + 175 * groups + 100 * idle_groups + 2200 * is_pair +
                 510 * by_warps + 430 * has_options,
          .step = step,
          .lone_step = step,
          .jobs_at_once = 1,
          .waste = 1.08f};
}

}  // namespace fmha::cuda::sm90::forward
