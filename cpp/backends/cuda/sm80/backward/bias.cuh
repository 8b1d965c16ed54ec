// s = q k and dp = dout v on mma.sync, for the bias's gradient. Each warp takes 16 rows.
#pragma once

#include "gradients/bias.cuh"
#include "sm80/backward/loader.cuh"

namespace fmha::cuda::sm80::backward {

template <class T>
class BiasProducts {
  static constexpr int kWarps = 4, kDepth = 128;

 public:
  using Precision = Fast;
  using Places = InFragment;
  static constexpr int kRows = 64, kKeys = 64, kScores = kKeys / 2;
  using Sums = float[kScores];
  using RowTile = Tile<kRows, kDepth>;
  using KeyTile = Tile<kKeys, kDepth>;
  static constexpr int kPairBytes = RowTile::kBytes + KeyTile::kBytes;
  static constexpr int kSharedBytes = 2 * kPairBytes;

  static FMHA_DEVICE int thread_row() { return warp_row() + first_row(); }
  static FMHA_DEVICE int thread_key() { return first_column(); }

  static FMHA_DEVICE void multiply(const Pass& pass, const Term& term, Sums& s, Sums& dp,
                                   unsigned char* memory) {
    const Problem& p = pass.problem;
    const uint32_t first = shared_address(memory), second = first + kPairBytes;
    const int kv_head = term.head / p.heads_per_kv_head, d = p.q.shape[3], dv = p.v.shape[3];
#pragma unroll 1
    for (int channel = 0; channel < max(d, dv); channel += kDepth) {
      const auto load = [&](uint32_t to, const fmha_tensor& rows, const fmha_tensor& keys) {
        load_tokens<T, kWarps>(RowTile{to}, rows, term.sequence.q, term.head, term.row, channel);
        load_tokens<T, kWarps>(KeyTile{to + RowTile::kBytes}, keys, term.sequence.k, kv_head,
                               term.key, channel);
        commit_copies();
      };
      __syncthreads();
      load(first, p.q, p.k);
      load(second, pass.dout, p.v);
      await_copies<1>();
      add_products(s, first, d - channel);
      await_copies<0>();
      add_products(dp, second, dv - channel);
    }
  }

 private:
  static FMHA_DEVICE int warp_row() { return threadIdx.x / 32 * 16; }

  static FMHA_DEVICE void add_products(Sums& sums, uint32_t pair, int channels) {
    __syncthreads();
#pragma unroll
    for (int step = 0; step < kDepth / 16; ++step) {
      if (step % 4 == 0 && 16 * step >= channels) return;
      uint32_t left[1][4];
      RowTile{pair}.load_left(left, warp_row(), step);
      KeyTile{pair + RowTile::kBytes}.template multiply_transposed<T>(as_row(sums), left, 0, step);
    }
  }
};

}  // namespace fmha::cuda::sm80::backward
