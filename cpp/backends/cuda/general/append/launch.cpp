// Choosing and launching the append kernels.
#include "host/launch.hpp"

#include <algorithm>
#include <bit>

#include "general/append/params.hpp"
#include "host/operands.hpp"

namespace fmha::cuda::general::append {
namespace {

enum Functions { kByElements, kByPieces };

bool comes_in_pieces(const fmha_append& p) {
  const auto in_pieces = [](const fmha_tensor& t, int axis = 3) {
    return !present(t) || comes_in_runs(t, axis, kWidePiece);
  };
  return in_pieces(p.cos, 1) && in_pieces(p.sin, 1) &&
         accept_all_with_channels(p,
                                  [&](const char*, const fmha_tensor& t) { return in_pieces(t); });
}

int64_t rows_of_token(const fmha_append& p) { return p.q.shape[1] + p.k.shape[1] + p.v.shape[1]; }

}  // namespace

int32_t rate(const fmha_kernel* kernel, const fmha_problem* problem, const fmha_device_info*,
             fmha_message* why) {
  const fmha_append& p = problem->append;
  const double rows = double(p.k.shape[0]) * p.k.shape[2] * rows_of_token(p);
  if (rows > INT32_MAX || rows_of_token(p) > 1 << 24) {
    return FMHA_DECLINE(why, "the new tokens have more than 2^31 - 1 rows, or 2^24 each");
  }
  return (kernel->dtype == FMHA_FLOAT64 ? 10 : 20) + is_for_hopper(kernel);
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                   fmha_message* error) {
  Params params{.p = problem->append,
                .tokens = {},
                .blocks_per_token = {},
                .team = 0,
                .writes_scales = (problem->features & FMHA_WRITE_SCALES) != 0};
  fmha_append& p = params.p;
  const int64_t tokens = p.k.shape[0] * p.k.shape[2];
  if (tokens == 0 || rows_of_token(p) == 0) return FMHA_OK;
  if (!upload_operands(p, call)) return FMHA_OUT_OF_MEMORY;

  const bool by_pieces = kernel->dtype != FMHA_FLOAT64 && comes_in_pieces(p);
  const int64_t pieces = std::max(p.k.shape[3], p.v.shape[3]) / (by_pieces ? kWidePiece : 1);
  params.team = std::bit_ceil<uint32_t>(clamp_to(pieces, 1, 32));
  params.tokens = Divisor::of(p.k.shape[2]);
  params.blocks_per_token = Divisor::of(ceil_div(rows_of_token(p) * params.team, kThreads));
  const Grid grid{.blocks = {uint32_t(tokens * params.blocks_per_token.value), 1, 1},
                  .overlaps_previous = is_for_hopper(kernel)};
  return enqueue(function_of(kernel, by_pieces ? kByPieces : kByElements), grid, &params, call,
                 error);
}

}  // namespace fmha::cuda::general::append
