// Choosing and launching the Hopper attention kernels.
#include <algorithm>
#include <numeric>

#include "host/attention.hpp"
#include "host/operands.hpp"
#include "sm90/forward/params.hpp"

namespace fmha::cuda::sm90::forward {
namespace {

enum Functions { kAttend, kPackMask };

// Fewer rows to a copy would leave the copy engine behind the tensor cores.
constexpr int kSmallestBox = 8;

int tile_rows(const fmha_kernel* kernel) { return kernel->tile[0]; }
int tile_keys(const fmha_kernel* kernel) { return kernel->tile[1]; }

// No fewer than the jobs there are.
int64_t job_limit(const fmha_attention& a, int job_rows) {
  int64_t runs = a.sequences * ceil_div(a.max_q_len, job_rows);
  if (present(a.seqstart_q)) runs = std::min(runs, a.q.shape[2] / job_rows + a.sequences);
  return runs * a.q.shape[1];
}

int box_rows(const fmha_attention& a, int keys) {
  return present(a.page_table) ? std::gcd(a.k.shape[2], keys) : keys;
}

}  // namespace

int32_t rate(const fmha_kernel* kernel, const fmha_problem* problem, const fmha_device_info*,
             fmha_message* why) {
  const fmha_attention& a = problem->attention;
  const bool options = kernel->features & FMHA_BIAS;
  const auto mappable = [&](const char* name, const fmha_tensor& t) {
    return accept_mappable(name, t, why);
  };
  if (!accept_aligned_rows(a, why) || !accept_all_with_channels(a, mappable)) return 0;
  if (!accept_scale(kernel, a, why)) return 0;
  if (kernel->features & FMHA_DROPOUT && !accept_only_dropout(*problem, why)) return 0;
  if (box_rows(a, tile_keys(kernel)) < kSmallestBox) {
    return FMHA_DECLINE(why, "the page size, %d, is not a multiple of %d", int(a.k.shape[2]),
                        kSmallestBox);
  }
  if (a.sequences > FMHA_MAX_LENGTH || job_limit(a, tile_rows(kernel)) > FMHA_MAX_LENGTH ||
      (present(a.mask) && packed_blocks(a, tile_keys(kernel)) > FMHA_MAX_LENGTH)) {
    return FMHA_DECLINE(why, "the problem has more than 2^30 tiles");
  }
  // The narrowest kernel that fits wins, and then the one without options.
  return 380 - (kernel->head_dim + kernel->head_dim_v) / 4 - options;
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                   fmha_message* error) {
  const fmha_attention& a = problem->attention;
  Params params;
  if (!stage(*problem, call, params.problem)) return FMHA_OUT_OF_MEMORY;

  const int key_rows = box_rows(a, tile_keys(kernel));
  FMHA_TRY(map_rows(a.q, 64, params.q, error, kernel->tile[2]));
  FMHA_TRY(map_rows(a.k, key_rows, params.k, error, kernel->tile[2]));
  FMHA_TRY(map_rows(a.v, key_rows, params.v, error));
  FMHA_TRY(map_rows(a.out, 16, params.out, error));

  const int most = call->device->multiprocessors;
  params.job_limit = static_cast<int32_t>(job_limit(a, tile_rows(kernel)));
  params.tickets = nullptr;
  if (params.job_limit > most) FMHA_TRY(find_tickets(call, params.tickets, error));
  params.mask = {};
  if (present(a.mask) && params.job_limit && a.max_kv_len) {
    FMHA_TRY(pack_mask(function_of(kernel, kPackMask), params.problem, tile_keys(kernel),
                       params.mask, call, error));
  }

  // Blocks without a job still help to clear the padding.
  const int64_t padding_blocks =
      a.q.shape[0] * a.q.shape[1] * ceil_div(a.q.shape[2], tile_rows(kernel));
  const auto blocks = std::min<int64_t>(most, std::max<int64_t>(params.job_limit, padding_blocks));
  const Grid grid{.blocks = {uint32_t(blocks), 1, 1}, .overlaps_previous = true};
  return enqueue(function_of(kernel, kAttend), grid, &params, call, error);
}

}  // namespace fmha::cuda::sm90::forward
