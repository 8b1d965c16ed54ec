// Joins the results of a row's splits, in an order that does not change.
#include "forward/ending.hpp"
#include "shared/device/piece.hpp"

namespace fmha::ck::forward {

// The grid is groups of teams, by heads, by sequences.
extern "C" __global__ __launch_bounds__(Combine::kThreads) void combine(const Combine argument) {
  constexpr int kTeam = Combine::kTeam;
  const Job& job = argument.job;
  const fmha_attention& a = job.problem;
  const Sequence sequence = find_sequence(a, blockIdx.z);
  const Tokens& queries = sequence.queries;
  const Band band(a, sequence);
  const uint32_t head = blockIdx.y, width = a.out.shape[3], pieces = pieces_in(width);
  const uint32_t thread = blockIdx.x * Combine::kThreads + threadIdx.x, member = thread % kTeam;
  const uint32_t token = thread / kTeam / pieces,
                 channel = thread / kTeam % pieces * kPieceChannels;
  if (token >= band.rows) return;

  const auto for_own_splits = [&](const auto& use) {
    for (uint32_t split = member; split < job.division.splits; split += kTeam) {
      const uint32_t row = (queries.start + token) * job.division.splits + split;
      const Piece piece = piece_at(queries.batch, head, row, channel, width);
      use(piece, *piece.row_in<double>(job.lses));
    }
  };
  double largest = -kInfinity;
  for_own_splits([&](const Piece&, double lse) { largest = fmax(largest, lse); });
  largest = across_team<kTeam>(largest, [](double x, double y) { return fmax(x, y); });

  float total = 0;
  Floats sum = 0;
  for_own_splits([&](const Piece& piece, double lse) {
    const float weight = lse == -kInfinity ? 0 : expf(float(lse - largest));
    total += weight;
    sum += weight * piece.load(job.means, Format<FMHA_FLOAT32>{});
  });
  total = sum_across_team<kTeam>(total);
  for (int i = 0; i < kPieceChannels; ++i) sum[i] = sum_across_team<kTeam, float>(sum[i]);
  if (member != 0) return;

  const Ending ending(job, a.q.dtype, band, sequence, head, token, largest + logf(total));
  const float share = total == 0 ? 0 : 1 / total;
  for (int i = 0; i < kPieceChannels; ++i) sum[i] = ending.output(sum[i] * share);
  piece_at(queries.batch, head, queries.start + token, channel, width).store(argument.out, sum);
  if (channel == 0) ending.store_lse(a.lse, queries, head, token);
}

}  // namespace fmha::ck::forward
