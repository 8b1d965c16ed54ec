// A forward kernel's record, and the arguments and grid that CK's own host code makes for it.
#pragma once

#include "forward/config.hpp"
#include "shared/make_bias.hpp"

namespace fmha::ck::forward {

template <typename Config>
Launch prepare(const fmha_problem& problem) {
  enum Axis { batch, head, row, channel };
  const fmha_attention& a = problem.attention;
  const TermArgument term = term_argument(Config::kSpec.scores, a);

  // clang-format off
  const auto kargs = Config::Kernel::MakeKargs(
      a.q.data, a.k.data, a.v.data, term.data, /*dropout*/ nullptr, a.lse.data, a.out.data,
      a.max_q_len, a.max_kv_len, a.q.shape[channel], a.v.shape[channel],
      a.q.shape[head], a.q.shape[head] / a.k.shape[head],
      a.scale, /*fp8 scales*/ 1, 1, a.softcap,
      a.q.stride[row], a.k.stride[row], a.v.stride[row], term.stride,
      /*dropout*/ 0, a.out.stride[row],
      a.q.stride[head], a.k.stride[head], a.v.stride[head], a.bias.stride[head],
      /*dropout*/ 0, a.lse.stride[head], a.out.stride[head],
      a.q.stride[batch], a.k.stride[batch], a.v.stride[batch], a.bias.stride[batch],
      /*dropout*/ 0, a.lse.stride[batch], a.out.stride[batch],
      /*the band, which each workgroup sets*/ 0, 0, 0,
      /*dropout*/ 0, false, std::tuple<uint64_t, uint64_t>{});
  // clang-format on

  // Without sequences or rows, the output must still be cleared.
  const dim3 grid = Config::Kernel::GridSize(std::max<int64_t>(a.sequences, 1), a.q.shape[head],
                                             std::max<int64_t>(a.max_q_len, 1), a.v.shape[channel]);
  return {typename Config::Argument{kargs, a}, {grid.x, grid.y, grid.z}, Config::kThreads};
}

template <typename Config>
fmha_kernel record(Identity identity, EntryPoint entry) {
  constexpr Spec spec = Config::kSpec;
  static const Instance instance{spec, {entry, prepare<Config>}};
  static constexpr fmha_attention_dtypes dtypes{.q = only(spec.dtype),
                                                .k = only(spec.dtype),
                                                .v = only(spec.dtype),
                                                .mask = MakeBias::kMasks,
                                                .bias = MakeBias::kBiases,
                                                .alibi_slopes = MakeBias::kBiases,
                                                .q_eff_lens = kIndexDtypes,
                                                .kv_eff_lens = kIndexDtypes,
                                                .seqstart_q = kIndexDtypes,
                                                .seqstart_k = kIndexDtypes,
                                                .q_offset = kIndexDtypes,
                                                .out = only(spec.dtype),
                                                .lse = only(FMHA_FLOAT32)};
  return {.name = identity.name,
          .arch = identity.arch,
          .op = FMHA_OP_ATTENTION,
          .dtype = spec.dtype,
          .dtypes = &dtypes,
          .head_dim = spec.head_dim,
          .head_dim_v = spec.head_dim,
          .features = FMHA_BATCH_MODE | FMHA_GROUP_MODE | FMHA_EFF_LENS | FMHA_CAUSAL |
                      FMHA_WINDOW | FMHA_Q_OFFSET | FMHA_LSE | features_of(spec.scores),
          .tile = {spec.rows, spec.keys, spec.depth},
          .pipeline = spec.pipeline == Pipeline::qr_async ? "qr_async" : "qr",
          .rate = rate,
          .launch = run,
          .instance = &instance};
}

}  // namespace fmha::ck::forward
