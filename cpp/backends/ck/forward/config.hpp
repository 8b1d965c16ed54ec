// Assembles CK's forward kernel from one manifest entry.
#pragma once

// clang-format off: CK's headers depend on this order.
#include "shared/device/mask.hpp"
#include "shared/device/score_types.hpp"
#include <ck_tile/ops/common/tensor_layout.hpp>
#include <ck_tile/ops/fmha/pipeline/block_fmha_pipeline_problem.hpp>
#include "forward/main_loop.hpp"
#include <ck_tile/ops/fmha/pipeline/tile_fmha_shape.hpp>
#include <ck_tile/ops/fmha/pipeline/tile_fmha_traits.hpp>
#include <ck_tile/ops/fmha/kernel/fmha_fwd_kernel.hpp>
// clang-format on

#include "forward/epilogue.hpp"
#include "forward/host.hpp"
#include "shared/limits.hpp"

namespace fmha::ck::forward {

// The switches in CK's lists of template arguments that are the same for every instance.
constexpr bool kVByRows = true, kStoresLse = true;
constexpr bool kGroupMode = false;  // entry.hpp turns packed sequences into batch mode
constexpr bool kBiasGradient = false, kDropout = false, kFp8 = false, kTransposingLoads = false;

template <Spec spec>
struct Config {
  static constexpr Spec kSpec = spec;
  static constexpr int kWaves = spec.rows / spec.wave_rows;
  static constexpr int kThreads = kWaves * FMHA_WAVE_SIZE;

  using T = Element<spec.dtype>;
  using Score = ScoreTypes<spec.scores>;
  using Tile =
      ck_tile::sequence<spec.rows, spec.keys, spec.depth, spec.head_dim, spec.depth, spec.head_dim>;
  using Waves = ck_tile::sequence<kWaves, 1, 1>;
  using WaveTile = ck_tile::sequence<spec.wave_rows, spec.wave_rows, 16>;
  using Shape = ck_tile::TileFmhaShape<Tile, Waves, WaveTile, Waves, WaveTile, kVByRows>;
  using Traits = ck_tile::TileFmhaTraits<kPadded, kPadded, kPadded, kPadded, Score::kTransformed,
                                         Score::kTerm, kBiasGradient, kStoresLse, kDropout, kFp8>;
  using Problem = ck_tile::BlockFmhaPipelineProblem<
      /*Q*/ T, /*K*/ T, /*V*/ T, /*scores*/ float, /*softmax*/ float, /*bias*/ float,
      /*dropout*/ uint8_t, /*LSE*/ float, /*P*/ T, /*sums*/ float, /*out*/ T, Shape, kGroupMode,
      typename Score::Transform, Mask, kTransposingLoads, Traits>;

  using Qr = std::conditional_t<spec.alignment == kAnyAlignment,
                                ck_tile::BlockFmhaPipelineQRKSVS<Problem>, AlignedQr<Problem>>;
  using MainLoop = std::conditional_t<spec.pipeline == Pipeline::qr, Qr,
                                      ck_tile::BlockFmhaPipelineQRKSVSAsync<Problem>>;
  using Kernel = ck_tile::FmhaFwdKernel<Adjusted<MainLoop>, MeanEpilogue<T>>;
  static constexpr int kOccupancy = Kernel::kBlockPerCu;

  struct Argument {
    typename Kernel::Kargs kargs;
    fmha_attention problem;
  };
};

}  // namespace fmha::ck::forward
