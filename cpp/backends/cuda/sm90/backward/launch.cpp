// Choosing and launching the Hopper backward kernels.
#include "gradients/launch.hpp"

#include <algorithm>
#include <vector>

#include "sm90/backward/params.hpp"

namespace fmha::cuda::sm90::backward {
namespace {

using gradients::SweepShape;

constexpr int kWidestInOneSweep = 128;

// As recipe.py has them.
std::vector<SweepShape> sweeps_of(const fmha_kernel* kernel, const fmha_problem& problem) {
  const int rows = kernel->tile[0], keys = kernel->tile[1];
  const int d = kernel->head_dim, both = d + kernel->head_dim_v;
  const auto in_two = [&](int function) -> std::vector<SweepShape> {
    return {{Tokens::kKeys, keys, rows, 1, both, 0, function},
            {Tokens::kQueries, 128, 64, 1, d, 0, function + 1}};
  };
  if (d > kWidestInOneSweep) return in_two(gradients::kFirstSweep);
  // Among scattered blocks, jobs would spend more time waiting for dq's turn than a sweep takes.
  constexpr int kForBlocks = gradients::kFirstSweep + 1;
  if (problem.features & FMHA_MASK_BLOCK && has_function(kernel, kForBlocks))
    return in_two(kForBlocks);
  return {{Tokens::kKeys, keys, rows, 1, both, d}};
}

// No job copies from such a tensor. Chunks of packed host arrays can have them.
bool has_no_tokens(const fmha_tensor& t) { return !t.shape[0] || !t.shape[1] || !t.shape[2]; }

fmha_status map_tiles(const fmha_kernel* kernel, const SweepShape& shape, Params& params,
                      fmha_message* error) {
  const Problem& p = params.pass.problem;
  const fmha_tensor *own[] = {&p.k, &p.v}, *streamed[] = {&p.q, &params.pass.dout};
  if (shape.own == Tokens::kQueries) std::swap(own, streamed);
  const auto map = [&](const fmha_tensor& t, int rows, RowMap& to) {
    return has_no_tokens(t) ? FMHA_OK : map_rows(t, rows, to, error);
  };
  for (const Side side : {kScoreSide, kValueSide}) {
    FMHA_TRY(map(*own[side], shape.own_size, params.own[side]));
    FMHA_TRY(map(*streamed[side], shape.step_size, params.streamed[side]));
  }
  const fmha_tensor* results[] = {&params.pass.dk, &params.pass.dv, &params.pass.dq};
  params.wanted = 0;
  for (const Result result : {kDk, kDv, kDq}) {
    const bool has_courier =
        result == kDq ? shape.dq_channels : kernel->head_dim <= kWidestInOneSweep;
    if (!has_courier || !present(*results[result])) continue;
    FMHA_TRY(map(*results[result], 16, params.results[result]));
    params.wanted |= 1 << result;
  }
  return FMHA_OK;
}

}  // namespace

int32_t rate(const fmha_kernel* kernel, const fmha_problem* problem, const fmha_device_info*,
             fmha_message* why) {
  const auto mappable = [&](const char* name, const fmha_tensor& t) {
    return has_no_tokens(t) || accept_mappable(name, t, why);
  };
  const bool accepts = gradients::accept_for_tensor_cores(kernel, *problem, why) &&
                       accept_all_with_channels(problem->attention_backward, mappable);
  return accepts ? 380 + gradients::fit_of(kernel) : 0;
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                   fmha_message* error) {
  const std::vector<SweepShape> shapes = sweeps_of(kernel, *problem);
  gradients::Sweep sweeps[2];
  Params params{};
  FMHA_TRY(gradients::begin(kernel, *problem, gradients::kTensorCoreBiasTile, shapes, params.pass,
                            sweeps, call, error));
  params.score_per_offset = 1 / params.pass.problem.scale_log2e;
  params.follows_sweep = false;
  for (size_t i = 0; i < shapes.size(); ++i) {
    params.sweep = sweeps[i];
    if (!params.sweep.jobs) continue;
    FMHA_TRY(map_tiles(kernel, shapes[i], params, error));
    const uint32_t jobs = is_sparse(problem->attention) ? UINT32_MAX : params.sweep.jobs;
    const Grid grid{.blocks = {std::min<uint32_t>(jobs, call->device->multiprocessors), 1, 1},
                    .overlaps_previous = true};
    FMHA_TRY(enqueue(function_for(problem->attention, kernel, shapes[i].function), grid, &params,
                     call, error));
    params.follows_sweep = true;
  }
  return FMHA_OK;
}

}  // namespace fmha::cuda::sm90::backward
