// What we do to each tile of scores and of weights inside CK's forward loops.
#pragma once

#include "forward/config.hpp"
#include "forward/share.hpp"
#include "shared/device/adjust.hpp"
#include "shared/device/windows.hpp"

namespace fmha::ck::forward {

// CK's loops apply a function to each element, through an unqualified call of this name. One that
// is wrapped in WholeTile gets the tile instead, so it knows each element's place and branches
// once.
template <typename Change>
struct WholeTile {
  Change change;
};

template <typename Change, typename Tile>
__device__ __forceinline__ Tile tile_elementwise_in(const WholeTile<Change>& hook,
                                                    const Tile& given) {
  Tile tile = given;
  hook.change(tile);
  return tile;
}

// For one thread's row.
template <typename Config>
class ScoreMaker {
  static constexpr Spec kSpec = Config::kSpec;
  using L = typename Config::ScoreLayout;

 public:
  __device__ ScoreMaker(const fmha_attention& a, const Share& share, Row row)
      : adjuster_(a, share.band, share.sequence.number, row.head),
        tokens_(share.tokens()),
        token_(row.token),
        is_capped_(kSpec.serves(FMHA_SOFTCAP) && a.softcap != 0),
        scale_(uniform_float(is_capped_ ? a.scale / a.softcap : a.scale * M_LOG2E)),
        cap_(uniform_float(a.softcap * M_LOG2E)) {
    if (!is_fp8(kSpec.dtype)) return;
    scale_ *= scale_of(a.q_scale, share.sequence.queries, row.head, row.token);
    if (share.band.keys > 0)
      scale_ *= scale_of(a.k_scale, share.sequence.keys, kv_head_of(a, row.head));
  }

  __device__ void apply(float (&scores)[L::kCount], int first_key) const {
#pragma unroll
    for (float& score : scores) score *= scale_;
    if (is_capped_) {
#pragma unroll
      for (float& score : scores) score = cap_ * tanh_of<kSpec.dtype != FMHA_FLOAT32>(score);
    }
    adjuster_.apply(scores, tokens_, {first_key, first_key + kSpec.keys}, token_,
                    first_key + L::origin().column);
  }

 private:
  Adjuster<L, kSpec.dtype, kSpec.features()> adjuster_;
  Range tokens_;  // of the whole tile
  int token_;
  bool is_capped_;
  float scale_, cap_;
};

// Zeroes the weights that dropout takes. Those that it keeps are scaled once, in the result.
template <typename Config>
class Dropper {
  using Product = typename Config::FirstProduct;

 public:
  __device__ Dropper(const Dropout& dropout, const Share& share)
      : is_on_(dropout.is_on()),
        first_row_(share.rows.begin),
        // CK keeps the bytes up to its limit. If all should go, the result's scale is 0.
        generator_(0, 0, 0, dropout.seed, dropout.stream(share.sequence.number, share.first_head),
                   /*scale*/ 1, max(int(dropout.threshold) - 1, 0), /*stores the bytes*/ false) {}

  __device__ void apply(auto& weights, int first_key) const {
    if constexpr (Config::kSpec.serves(FMHA_DROPOUT)) {
      using ck_tile::BlockDropout;
      __shared__ __attribute__((aligned(16))) uint8_t
          bytes[BlockDropout::MakeRandValLdsBlockDescriptor<Product>().get_element_space_size()];
      if (!is_on_) return;
      const auto tile = window_on<Config::kSpec.rows, Config::kSpec.keys>(
          FunctionView<uint8_t, 2, 1, Discard>{}, first_row_);
      auto window = BlockDropout::MakeRandvalDramWindow<Product>(tile, first_key);
      generator_.Run<Product, float, uint8_t>(bytes, first_key, weights, window);
    }
  }

 private:
  bool is_on_;
  int first_row_;
  ck_tile::BlockDropout generator_;
};

}  // namespace fmha::ck::forward
