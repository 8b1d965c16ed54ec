// Each kind of scores in the terms of CK's templates.
#pragma once

// clang-format off: CK's headers depend on this order.
#include "shared/device/ck_config.hpp"
#include <ck_tile/ops/fmha/block/block_attention_bias_enum.hpp>
#include <ck_tile/ops/fmha/block/variants.hpp>
// clang-format on

#include "shared/scores.hpp"

namespace fmha::ck {

// CK's scores have either a term added or a transform applied.
template <Scores>
struct ScoreTypes;

using Term = ck_tile::BlockAttentionBiasEnum;

template <Term term>
struct WithTerm {
  static constexpr Term kTerm = term;
  static constexpr bool kTransformed = false;
  using Transform = ck_tile::StandardAttention;
};

template <typename Function>
struct Transformed {
  static constexpr Term kTerm = Term::NO_BIAS;
  static constexpr bool kTransformed = true;
  using Transform = Function;
};

// CK's plain route scales after it has taken the maximum. That fails for a scale that is not
// positive, and with large scores it skews the weights a little more at every tile. Its route for
// transformed scores scales first, so plain scores take that, with a transform that does no more.
template <>
struct ScoreTypes<Scores::plain> : Transformed<ck_tile::StandardAttention> {};
template <>
struct ScoreTypes<Scores::softcap> : Transformed<ck_tile::LogitsSoftCap</*UseExp2=*/true>> {};
template <>
struct ScoreTypes<Scores::bias> : WithTerm<Term::ELEMENTWISE_BIAS> {};
template <>
struct ScoreTypes<Scores::alibi> : WithTerm<Term::ALIBI> {};

// CK takes ALiBi's slopes, and their stride between sequences, in the place of a bias and its
// stride between rows.
struct TermArgument {
  const void* data;
  int64_t stride;
};

inline TermArgument term_argument(Scores scores, const fmha_attention& a) {
  if (scores == Scores::alibi) return {a.alibi_slopes.data, a.alibi_slopes.stride[0]};
  return {a.bias.data, a.bias.stride[2]};
}

}  // namespace fmha::ck
