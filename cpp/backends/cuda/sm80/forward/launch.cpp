// Choosing and launching the mma.sync attention kernels, decode included.
#include "split_kv/launch.hpp"

#include "sm80/shared/limits.hpp"

namespace fmha::cuda::sm80::forward {

int32_t rate(const fmha_kernel* kernel, const fmha_problem* problem, const fmha_device_info* device,
             fmha_message* why) {
  const fmha_attention& a = problem->attention;
  if (!accept_aligned_rows(a, why) || !split_kv::accept_counts(a, why)) return 0;
  if (!accept_stride("k", a.k, why) || !accept_stride("v", a.v, why)) return 0;
  const bool has_options = kernel->features & FMHA_BIAS;
  if (!accept_scale(kernel, a, why)) return 0;
  if (kernel->features & FMHA_DROPOUT && !accept_only_dropout(*problem, why)) return 0;
  // A tile that holds all of a KV head's rows reads its keys once, and memory is then the limit.
  const int rows = kernel->tile[0];
  const int fit = is_for_hopper(kernel) - (kernel->head_dim + kernel->head_dim_v) / 16;
  if (rows <= 64 && split_kv::typical_rows(a) <= rows) {
    // With many blocks, small ones that share a multiprocessor beat those that load further ahead.
    const bool is_small = function_of(kernel).resident_blocks > 3;
    return (rows == 16 ? 490 : 440) + fit +
           2 * (is_small == split_kv::overfills(kernel, *problem, device));
  }
  return (rows == 16 ? 95 : has_options ? 140 : 180) + fit;
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                   fmha_message* error) {
  return split_kv::launch(kernel, problem, call, error);
}

}  // namespace fmha::cuda::sm80::forward
