#include "backward/job.hpp"
#include "shared/device/piece.hpp"
#include "shared/device/terms.hpp"

namespace fmha::ck::backward {

// The grid is groups of teams, by heads, by sequences.
extern "C" __global__ __launch_bounds__(RowJob::kThreads) void prepare_rows(const RowJob job) {
  constexpr int kTeam = RowJob::kTeam;
  const fmha_attention& a = job.problem;
  const Sequence sequence = find_sequence(a, blockIdx.z);
  const Band band(a, sequence);
  const Tokens& queries = sequence.queries;
  const uint32_t thread = blockIdx.x * RowJob::kThreads + threadIdx.x, head = blockIdx.y;
  const uint32_t token = thread / kTeam, member = thread % kTeam, width = a.out.shape[3];
  if (token >= queries.length) return;

  double delta = 0;
  for (uint32_t i = member; i < pieces_in(width); i += kTeam) {
    const Piece piece =
        piece_at(queries.batch, head, queries.start + token, i * kPieceChannels, width);
    const Floats out = piece.load(job.out), dout = piece.load(job.dout);
    float part = 0;
    for (int j = 0; j < kPieceChannels; ++j) part = fmaf(out[j], dout[j], part);
    delta += part;
  }
  delta = sum_across_team<kTeam>(delta);
  if (member != 0) return;

  const auto own = [&](const fmha_tensor& t) { return token_in<float>(t, queries, head, token); };
  if (present(job.dlse)) delta -= *own(job.dlse);
  const float lse = *own(a.lse), sink = sink_of(a, head);
  const Alibi alibi(a, band, sequence.number, head);
  const double of_scores = saturate_logit(lse - alibi.lse_shift(token));
  if (job.lse_of_scores.dtype == FMHA_FLOAT64) {
    *token_in<double>(job.lse_of_scores, queries, head, token) = of_scores;
  } else {
    *own(job.lse_of_scores) = of_scores;
  }
  // The main kernel scales every weight, dropped or not.
  *own(job.deltas) = float(delta) / job.kept_scale;
  if (present(job.sink_terms) && sink != -kInfinity)
    *own(job.sink_terms) = -expf(sink - lse) * delta;
}

}  // namespace fmha::ck::backward
