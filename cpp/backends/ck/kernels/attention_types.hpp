// Assembles CK's forward kernel from one manifest entry.
#pragma once

// clang-format off: CK's headers depend on this order.
#include "kernels/ck_config.hpp"
#include <ck_tile/ops/epilogue/default_2d_epilogue.hpp>
#include <ck_tile/ops/fmha/block/block_masking.hpp>
#include <ck_tile/ops/fmha/block/block_position_encoding.hpp>
#include <ck_tile/ops/fmha/pipeline/block_fmha_pipeline_problem.hpp>
#include <ck_tile/ops/fmha/pipeline/block_fmha_pipeline_qr_ks_vs.hpp>
#include <ck_tile/ops/fmha/pipeline/block_fmha_pipeline_qr_ks_vs_async.hpp>
#include <ck_tile/ops/fmha/pipeline/tile_fmha_shape.hpp>
#include <ck_tile/ops/fmha/pipeline/tile_fmha_traits.hpp>
#include <ck_tile/ops/fmha/kernel/fmha_fwd_kernel.hpp>
// clang-format on

#include "scores.hpp"

namespace fmha::ck {

enum class Pipeline { qr, qr_async };

struct AttentionSpec {
  fmha_dtype dtype;
  Pipeline pipeline;
  Scores scores;
  int head_dim, alignment;
  int rows, keys, depth;
  int waves, wave_rows;
};

// Once head dims are padded, `qr` moves one element at a time. Rows that are known to be aligned
// get the wide loads and stores that its policy would use without padding.
template <typename Problem>
struct AlignedQr : ck_tile::BlockFmhaPipelineQRKSVS<Problem> {
  using Policy = typename ck_tile::BlockFmhaPipelineQRKSVS<Problem>::Policy;
  static constexpr int kAlignmentQ = Policy::template GetAlignmentQ<Problem>();
  static constexpr int kAlignmentK = Policy::template GetAlignmentK<Problem>();
  static constexpr int kAlignmentV = Policy::template GetAlignmentV<Problem>();
  static constexpr int kAlignmentO = Policy::template GetAlignmentO<Problem>();
};

// The matrix units of gfx90a flush subnormals, and so would lose every float16 weight below 2^-14.
// There the weights are raised for their product with v, and the result is lowered again.
#ifdef __gfx90a__
template <typename T>
constexpr float kWeightScale = std::is_same_v<T, ck_tile::fp16_t> ? 0x1p15f : 1;
#else
template <typename T>
constexpr float kWeightScale = 1;
#endif

template <typename Loop>
struct RaisedWeights : Loop {
  __device__ auto operator()(const auto& q, const auto& k, const auto& v, const auto& bias,
                             auto& dropped, auto& lse, auto&&... rest) const {
    constexpr float kScale = kWeightScale<typename Loop::PDataType>;
    const ck_tile::identity same;
    return Loop::operator()(
        q, same, k, same, v, same, bias, same, dropped, lse, same, same,
        [](float weight) { return weight * kScale; }, [](float mean) { return mean / kScale; },
        rest...);
  }
};

// Rounded weights can add up to more than 1, which must not take a mean of finite values to
// infinity. Only float16 comes near its limit.
template <typename T>
struct MeanEpilogue
    : ck_tile::Default2DEpilogue<ck_tile::Default2DEpilogueProblem<float, T, true, true>> {
  template <typename Window, typename Tile>
  __device__ void operator()(Window& out, Tile means, std::nullptr_t) const {
    if constexpr (std::is_same_v<T, ck_tile::fp16_t>) {
      constexpr float kLargest = 65504;
      // The added term is too small to count, unless it brings back an infinity or a NaN.
      ck_tile::tile_elementwise_inout(
          [](float& x) {
            x = __builtin_fmaf(x, 0x1p-40f, __builtin_amdgcn_fmed3f(x, -kLargest, kLargest));
          },
          means);
    }
    MeanEpilogue::Default2DEpilogue::operator()(out, means, nullptr);
  }
};

// Always CK's batch mode, with its mask, its LSE and every axis padded: attention_entry.hpp turns
// packed sequences into that, and an unbounded window costs one test a tile.
template <AttentionSpec spec>
struct Attention {
  static constexpr Scores kScores = spec.scores;
  static constexpr int kThreads = spec.waves * FMHA_WAVE_SIZE;
  static constexpr int kRows = spec.rows;
  // CK's plain route scales after it has taken the maximum. That fails for a scale that is not
  // positive, and with large scores it skews the weights a little more at every tile. Its route
  // for transformed scores scales first, so plain attention takes that, with no transform.
  static constexpr bool kTransform = kScores == Scores::plain || kScores == Scores::softcap;
  using Transform = std::conditional_t<kScores == Scores::softcap, ck_tile::LogitsSoftCap<true>,
                                       ck_tile::StandardAttention>;
  using Bias = ck_tile::BlockAttentionBiasEnum;
  static constexpr Bias kBias = kScores == Scores::bias    ? Bias::ELEMENTWISE_BIAS
                                : kScores == Scores::alibi ? Bias::ALIBI
                                                           : Bias::NO_BIAS;

  using T = Element<spec.dtype>;
  using Tile =
      ck_tile::sequence<spec.rows, spec.keys, spec.depth, spec.head_dim, spec.depth, spec.head_dim>;
  using Waves = ck_tile::sequence<spec.waves, 1, 1>;
  using WaveTile = ck_tile::sequence<spec.wave_rows, spec.wave_rows, 16>;
  using Shape = ck_tile::TileFmhaShape<Tile, Waves, WaveTile, Waves, WaveTile, /*V by rows*/ true>;
  using Traits = ck_tile::TileFmhaTraits</*pad*/ true, true, true, true, kTransform, kBias,
                                         /*bias gradient*/ false, /*LSE*/ true, /*dropout*/ false,
                                         /*fp8*/ false>;
  using Problem = ck_tile::BlockFmhaPipelineProblem<
      /*Q*/ T, /*K*/ T, /*V*/ T, /*scores*/ float, /*softmax*/ float, /*bias*/ float,
      /*dropout*/ uint8_t, /*LSE*/ float, /*P*/ T, /*sums*/ float, /*out*/ T, Shape,
      /*group mode*/ false, Transform, ck_tile::SimplifiedGenericAttentionMask<true>,
      /*transposing loads*/ false, Traits>;

  using Qr = std::conditional_t<spec.alignment == 1, ck_tile::BlockFmhaPipelineQRKSVS<Problem>,
                                AlignedQr<Problem>>;
  using MainLoop = std::conditional_t<spec.pipeline == Pipeline::qr, Qr,
                                      ck_tile::BlockFmhaPipelineQRKSVSAsync<Problem>>;
  using Kernel = ck_tile::FmhaFwdKernel<RaisedWeights<MainLoop>, MeanEpilogue<T>>;

  struct Argument {
    typename Kernel::Kargs kargs;
    fmha_attention problem;
  };
};

}  // namespace fmha::ck
