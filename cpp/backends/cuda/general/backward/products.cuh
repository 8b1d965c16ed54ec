// s = q k and dp = dout v for a tile of 64 rows by 64 keys, on the ordinary cores.
#pragma once

#include "general/shared/panel.cuh"
#include "gradients/bias.cuh"

namespace fmha::cuda::general::backward {

using namespace gradients;

template <class T>
struct Products {
  using Real = RealOf<T>;
  using Precision = Exact<Real>;
  using Places = AlongRows<4, 16>;
  static constexpr int kRows = kWidth, kKeys = kWidth, kScores = 16;
  using Sums = Real[kScores];

  struct Shared {
    Panel<Real, kWidth> left, right;
  };
  static constexpr int kSharedBytes = sizeof(Shared);

  // A tensor's tile of tokens from `first` on.
  struct Source {
    const fmha_tensor& tensor;
    const Stored& stored;
    int head, first;

    FMHA_DEVICE void fill(Panel<Real, kWidth>& panel, int channel) const {
      const T* origin = static_cast<const T*>(tensor.data) + stored.offset(tensor, head, first) +
                        channel * tensor.stride[3];
      const int rows = stored.length - first, channels = int(tensor.shape[3]) - channel;
      panel.fill([&](int row, int c) {
        return row < rows && c < channels ? origin + offset_of(tensor, 0, 0, row, c) : nullptr;
      });
    }
  };

  static FMHA_DEVICE int thread_row() { return 4 * general::thread_row(); }
  static FMHA_DEVICE int thread_key() { return thread_column(); }

  static FMHA_DEVICE void multiply(const Pass& pass, const Term& term, Sums& s, Sums& dp,
                                   unsigned char* memory) {
    const Problem& p = pass.problem;
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const auto add = [&](Sums& sums, const fmha_tensor& rows, const fmha_tensor& keys) {
      add_products(sums, shared, {rows, term.sequence.q, term.head, term.row},
                   {keys, term.sequence.k, term.head / p.heads_per_kv_head, term.key});
    };
    add(s, p.q, p.k);
    add(dp, pass.dout, p.v);
  }

 private:
  static FMHA_DEVICE void add_products(Sums& sums, Shared& shared, const Source& rows,
                                       const Source& keys) {
    const int channels = rows.tensor.shape[3];
#pragma unroll 1
    for (int channel = 0; channel < channels; channel += kWidth) {
      __syncthreads();
      rows.fill(shared.left, channel);
      keys.fill(shared.right, channel);
      __syncthreads();
      Real sum[4][4] = {};
      multiply_transposed(sum, shared.left, shared.right, min(channels - channel, kWidth));
#pragma unroll
      for (int i = 0; i < kScores; ++i) sums[i] += sum[i / 4][i % 4];
    }
  }
};

}  // namespace fmha::cuda::general::backward
