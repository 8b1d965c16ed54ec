// Rates an attention kernel by about how long one thread would take for one KV head.
#include <algorithm>
#include <bit>

#include "forward/operation.hpp"

namespace fmha::cpu {
namespace {

// Cycles for one vector: of weights, of a copy of k or v, and of q or out, which are transposed.
constexpr float kWeighing = 4, kCopying = 1, kTransposing = 2;
constexpr float kSettingUpMatrixUnit = 200;

// For a power of two.
float padded(int64_t size, int64_t step) { return float((size + step - 1) & -step); }

struct HeadShape {
  int64_t rows, keys;
};

HeadShape shape_to_rate(const fmha_problem& problem) {
  // Every batch must get the same kernel. Decodes take about as long on each.
  constexpr HeadShape kPrefill{512, 512};
  if (problem.features & FMHA_BATCH_INVARIANT) return kPrefill;
  const fmha_attention& a = problem.attention;
  return {a.max_q_len * (a.k.shape[1] ? a.q.shape[1] / a.k.shape[1] : 0),
          std::min(a.max_kv_len, a.window_left + a.window_right + a.max_q_len)};
}

float cycles(const fmha_problem& problem, const ForwardRoutines& routines, Isa isa) {
  const fmha_attention& a = problem.attention;
  const auto [rows, keys] = shape_to_rate(problem);
  const bool drops = problem.features & FMHA_DROPOUT;
  const int lanes = routines.lanes, step = routines.key_step;
  const float vectors = (padded(a.q.shape[3], lanes) + padded(a.v.shape[3], lanes)) / lanes;
  // The decode path does two vectors' multiply-adds a cycle, in float32 whatever the set.
  if (rows <= routines.decode_rows && !drops) return keys * vectors * (kCopying + rows / 2.f);

  const float held_rows = padded(rows, lanes), held_keys = padded(keys, step);
  const float channels = padded(a.q.shape[3], step) + padded(a.v.shape[3], std::min(step, lanes));
  const float pair = channels / multiply_adds_per_cycle(isa) + kWeighing / lanes;
  const float packing = routines.has_matrix_unit
                            ? kSettingUpMatrixUnit + held_keys * vectors * kTransposing
                            : held_keys * vectors * kCopying;
  return held_rows * (held_keys * pair + vectors * kTransposing) + packing;
}

}  // namespace

int32_t rate_forward(const fmha_kernel* kernel, const fmha_problem* problem,
                     const fmha_device_info* device, fmha_message* why) {
  const Instance& instance = instance_of(kernel);
  if (!instance.is_default || instance.isa == Isa::baseline) {
    return rate_by_isa(kernel, problem, device, why);
  }
  const float time = cycles(*problem, routines_of<ForwardRoutines>(kernel), instance.isa);
  // Positive floats are in the order of their bits.
  return INT32_MAX - std::bit_cast<int32_t>(time);
}

}  // namespace fmha::cpu
