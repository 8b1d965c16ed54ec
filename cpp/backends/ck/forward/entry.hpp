// A forward workgroup finds its share, clears the padding, runs CK's loop and stores the result.
#pragma once

#include "forward/ending.hpp"
#include "forward/hooks.hpp"
#include "forward/inputs.hpp"
#include "shared/device/padding.hpp"

namespace fmha::ck::forward {

// Takes the LSE that CK stores for the thread's row.
struct KeepLse {
  double* lse;
  __device__ void store(double value, int) const { *lse = value; }
};

// Returns the tile of weighted means of v, and sets the LSE of the scores.
template <typename Config>
__device__ __forceinline__ auto attend(const Job& job, const Share& share, Row row, double& lse) {
  constexpr Spec spec = Config::kSpec;
  __shared__ __attribute__((aligned(16))) char lds[Config::Loop::GetSmemSize()];
  const fmha_attention& a = job.problem;
  Range visible = share.band.keys_of(share.tokens());
  if (spec.serves(FMHA_KEY_RANGES) && present(a.key_ranges)) {
    const auto row_at = [&](int in_tile) { return share.row(in_tile); };
    visible = keys_in_ranges(a, share.band, share.sequence.number, spec.rows, row_at, visible);
  }
  const Range keys = share.keys(visible, job.division.splits, spec.keys);

  const ScoreMaker<Config> maker(a, share, row);
  const Dropper<Config> dropper(job.dropout.loaded(), share);
  int first_key = keys.begin;
  const WholeTile scores{[&](auto& tile) { maker.apply(tile.thread_buf_.data, first_key); }};
  const WholeTile weights{[&](auto& tile) {
    dropper.apply(tile, first_key);
    for (float& weight : tile.thread_buf_.data) weight *= Config::kWeightScale;
    first_key += spec.keys;
  }};
  const auto means = [](auto mean) { return mean / Config::kWeightScale; };

  const ck_tile::identity same;
  auto unused = no_window<spec.rows, spec.keys>();
  auto lse_window = window_on<spec.rows>(FunctionView<double, 1, 1, KeepLse>{{&lse}});
  const struct {
    int batch_idx, qo_head_idx, kv_head_idx;
  } no_indices{};
  ck_tile::NullBlockDropout no_dropout;
  // clang-format off
  return typename Config::Loop{}(
      window_on_q<Config>(a, share), same,
      window_on_keys<Config, false>(a, share, visible), same,
      window_on_keys<Config, true>(a, share, visible), same,
      /*bias*/ unused, same, /*dropout's bytes*/ unused, lse_window, same,
      scores, weights, means,
      KeysToVisit{keys}, /*ALiBi*/ nullptr, /*scale*/ 1,
      NoVariant{}, /*its parameters*/ nullptr, no_indices, lds, no_dropout);
  // clang-format on
}

template <typename Config>
__device__ __forceinline__ void enter(const Job& job) {
  using Out = Element<usual_out_dtype(Config::kSpec.dtype)>;
  constexpr Spec spec = Config::kSpec;
  const fmha_attention& a = job.problem;
  const Share share(job, spec.rows);
  const Tokens& queries = share.sequence.queries;
  const int splits = job.division.splits;

  const Crew crew{.first_head = uint32_t(share.first_head),
                  .heads = uint32_t(share.fold),
                  .member = blockIdx.y * splits + share.split,
                  .members = gridDim.y * splits,
                  .waves = spec.waves.count};
  with_type<Out>(a.out, [&](auto zero) { fill_padding(a.out, zero, queries, crew); });
  fill_padding(a.lse, -kInfinity, queries, crew);
  if (share.rows.is_empty()) return;

  const Place origin = Config::ScoreLayout::origin();
  const Row row = share.row(origin.row);
  const bool leads_row = row.is_real && origin.column == 0;
  double lse;
  auto means = attend<Config>(job, share, row, lse);

  if (splits > 1) {
    const auto place = [&]<typename Stored>(const View& view, Stored) {
      const int64_t token = queries.start + row.token;
      return (Global<Stored>*)view.data + queries.batch * view.stride[0] +
             row.head * view.stride[1] + (token * splits + share.split) * view.stride[2];
    };
    Global<float>* const to = row.is_real ? place(job.means, float{}) : nullptr;
    store_rows<float, 4>(means, a.out.shape[3], [&](int) { return to; });
    if (leads_row) *place(job.lses, double{}) = lse;
    return;
  }
  const Ending ending(job, spec.dtype, share.band, share.sequence, row.head, row.token, lse);
#pragma unroll
  for (auto& mean : means.thread_buf_.data) mean = ending.output(mean);
  with_type<Out>(a.out, [&]<typename Stored>(Stored) {
    Global<Stored>* const to =
        row.is_real ? token_in<Stored>(a.out, queries, row.head, row.token) : nullptr;
    store_rows<Stored, spec.alignment>(means, a.out.shape[3], [&](int) { return to; });
  });
  if (leads_row) ending.store_lse(a.lse, queries, row.head, row.token);
}

}  // namespace fmha::ck::forward
