// Which attention problems an instance takes, how well it suits them, and its launch.
#include "forward/host.hpp"

#include "shared/limits.hpp"
#include "shared/memory.hpp"

namespace fmha::ck::forward {
namespace {

bool tensors_fit(const Spec& spec, const fmha_attention& a, fmha_message* why) {
  if (spec.pipeline == Pipeline::qr_async && a.q.shape[3] != spec.head_dim) {
    return FMHA_DECLINE(why, "head dim is %" PRId64 ", and qr_async reads all %d channels of k",
                        a.q.shape[3], spec.head_dim);
  }
  for (const Lines& rows :
       {token_rows("q", a.q, a.max_q_len), token_rows("k", a.k, a.max_kv_len),
        token_rows("v", a.v, a.max_kv_len), token_rows("out", a.out, a.max_q_len)}) {
    if (!reachable(rows, spec.alignment, why)) return false;
  }
  if (present(a.lse)) return reachable(row_of_tokens("lse", a.lse), kAnyAlignment, why);
  const int64_t rows = a.q.shape[1] * a.q.shape[2];
  return rows <= INT32_MAX ||
         FMHA_DECLINE(why, "%" PRId64 " rows are past CK's 32-bit offsets", rows);
}

bool grid_fits(const Spec& spec, const fmha_attention& a, fmha_message* why) {
  const int64_t largest = std::max({a.sequences, a.q.shape[1], ceil_div(a.max_q_len, spec.rows)});
  return largest <= kMaxGrid ||
         FMHA_DECLINE(why, "%" PRId64 " sequences, heads or row tiles exceed the grid's %" PRId64,
                      largest, kMaxGrid);
}

// Tall tiles reuse keys best, unless they are half empty or leave compute units idle.
int tile_rating(const Spec& spec, const fmha_attention& a, const fmha_device_info& device) {
  const int64_t tall_tiles = a.sequences * a.q.shape[1] * ceil_div(a.max_q_len, 128);
  const int rows = a.max_q_len > 64 && tall_tiles >= device.multiprocessors ? 128 : 64;
  const int keys = a.max_kv_len > 64 ? 128 : 64;
  return 4 * (spec.rows == rows) + 2 * (spec.keys == keys);
}

// Every instance stores the LSE, wanted or not.
bool provide_lse(fmha_attention& a, fmha_call* call) {
  if (present(a.lse)) return true;
  a.lse = scratch_floats({a.q.shape[0], a.q.shape[1], a.q.shape[2], 1}, call);
  return a.lse.data;
}

}  // namespace

int32_t rate(const fmha_kernel* kernel, const fmha_problem* problem, const fmha_device_info* device,
             fmha_message* why) {
  const fmha_attention& a = problem->attention;
  const Spec& spec = instance_of<Instance>(kernel).spec;
  if (!grid_fits(spec, a, why) || !tensors_fit(spec, a, why) || !scores_fit(spec.scores, a, why)) {
    return 0;
  }
  // In falling order of weight: wide loads, no needless bias, least padding, pipeline, tile.
  const bool needless_bias = spec.scores == Scores::bias && !present(a.mask) && !present(a.bias);
  const int base = spec.alignment == kAnyAlignment ? 10 : needless_bias ? 110 : 210;
  const int narrowness = (256 - spec.head_dim) / 32;
  const bool async = spec.pipeline == Pipeline::qr_async;
  return base + 12 * narrowness + 7 * async + tile_rating(spec, a, *device);
}

fmha_status run(const fmha_kernel* kernel, const fmha_problem* given, fmha_call* call,
                fmha_message* error) {
  const Instance& instance = instance_of<Instance>(kernel);
  fmha_problem problem = *given;
  fmha_attention& a = problem.attention;
  if (!upload_terms(a, call) || !provide_lse(a, call)) return FMHA_OUT_OF_MEMORY;
  if (auto failed = convert_terms(instance.spec.scores, a, call, error)) return failed;
  return instance.kernel.launch(problem, call, error);
}

}  // namespace fmha::ck::forward
