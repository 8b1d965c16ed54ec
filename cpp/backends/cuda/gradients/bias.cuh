// The bias's gradient, where no sweep writes it. A block owns a tile of it, and works out that
// tile's scores again for each sequence and head that shares it, so no larger gradient is stored.
#pragma once

#include "gradients/weights.cuh"

namespace fmha::cuda::gradients {

// One tile of scores, of those that a tile of dbias is the sum of.
struct Term {
  Sequence sequence;
  int head, row, key;
  bool is_seen, has_edge;
};

// `Products` is a family's way to s and dp. It has a Precision, the Places of a thread's kScores
// scores, a tile of kRows by kKeys, and kSharedBytes.
template <class Products, bool kSparse>
class BiasGradient {
  using Precision = typename Products::Precision;
  using Places = typename Products::Places;
  using Real = typename Precision::Real;
  static constexpr int N = Products::kScores, kRows = Products::kRows, kKeys = Products::kKeys;
  static constexpr int kPlanned = 32;  // terms, one by each lane of a warp
  using Totals = Real[kRows][kKeys + 1];

 public:
  static constexpr int kSharedBytes = Products::kSharedBytes;
  static_assert(sizeof(Totals) <= kSharedBytes);

  static FMHA_DEVICE void run(const BiasParams& params) {
    extern __shared__ __align__(128) unsigned char memory[];
    __shared__ Work work;
    __shared__ Term terms[kPlanned];
    if (threadIdx.x == 0) work = claim(params);
    __syncthreads();

    Real sums[N] = {};
#pragma unroll 1
    for (int number = 0; number < work.count; ++number) {
      if (number % kPlanned == 0) {
        __syncthreads();
        if (threadIdx.x < min(work.count - number, kPlanned)) {
          terms[threadIdx.x] = find_term(params, work.tile, work.first + number + threadIdx.x);
        }
        __syncthreads();
      }
      const Term& term = terms[number % kPlanned];
      if (term.is_seen) add_term(params, term, sums, memory);
    }
    const int warp = threadIdx.x / 32;
    const Baton<Real, N> baton(params.relay, work.place, kRows * kKeys, warp * 32 * N, warp,
                               work.turn);
    if (baton.add_and_pass_on(sums)) {
      store(params.pass.dbias, work.tile, sums, *reinterpret_cast<Totals*>(memory));
    }
  }

 private:
  struct Indices {
    int at[4];
  };

  struct Work {
    Indices tile;
    int64_t first;  // of its terms
    int count, place;
    Turn turn;
  };

  // With one part, the order of blocks does not matter.
  static FMHA_DEVICE Work claim(const BiasParams& params) {
    const uint32_t ticket = params.tickets ? atomicAdd(params.tickets, 1) : blockIdx.x;
    const int place = ticket / params.parts, part = ticket % params.parts;
    const int64_t first = part * params.terms_per_part;
    const int count = clamp_to(params.terms_in_all - first, 0, params.terms_per_part);
    return {split(place, params.tiles), first, count, place, {part, part + 1 == params.parts}};
  }

  static FMHA_DEVICE Indices split(int64_t index, const int32_t (&sizes)[4]) {
    Indices indices;
#pragma unroll
    for (int axis = 3; axis >= 0; --axis) {
      indices.at[axis] = sizes[axis] > 1 ? index % sizes[axis] : 0;
      if (sizes[axis] > 1) index /= sizes[axis];
    }
    return indices;
  }

  static FMHA_DEVICE Term find_term(const BiasParams& params, const Indices& tile, int64_t number) {
    const Problem& p = params.pass.problem;
    const Indices index = split(number, params.terms);
    const auto along = [&](int axis) { return tile.at[axis] + index.at[axis]; };
    Term term{Sequence::of(p, along(0)), along(1), along(2) * kRows, along(3) * kKeys};
    if (term.row >= term.sequence.q.length) return term;
    const Keys seen = term.sequence.keys_seen(p, term.row, kRows);
    term.is_seen = max(seen.begin, term.key) < min(seen.end, term.key + kKeys);
    term.has_edge = term.sequence.has_edge(p, term.row, kRows, term.key, kKeys);
    return term;
  }

  static FMHA_DEVICE void add_term(const BiasParams& params, const Term& term, Real (&sums)[N],
                                   unsigned char* memory) {
    const Pass& pass = params.pass;
    const Problem& p = pass.problem;
    const Sequence& sequence = term.sequence;
    const int row = term.row + Products::thread_row(), key = term.key + Products::thread_key();
    const RowTerms<Real, Places, N> terms(pass, sequence, term.head, row);
    Weights<Precision, Places, N, Variant{.options = true, .sparse = kSparse}> weights(
        p, sequence, term.head, row, key);
    if (kSparse) weights.read_chart(params.chart);
    Real s[N] = {}, dp[N] = {}, unused[N] = {};
    Products::multiply(pass, term, s, dp, memory);
    weights.find_factors(dp, terms.delta());
    weights.find(s, unused, terms.offset());
    weights.hide(s, kSparse || term.has_edge);
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] = fma(s[i], dp[i], sums[i]);
  }

  // Adds the tile up along each axis on which dbias has one element.
  static FMHA_DEVICE void store(const fmha_tensor& dbias, const Indices& tile,
                                const Real (&sums)[N], Totals& totals) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N; ++i) {
      totals[Products::thread_row() + Places::kRowStep * Places::row(i)]
            [Products::thread_key() + Places::column(i)] = sums[i];
    }
    __syncthreads();
    if (dbias.shape[2] == 1 && threadIdx.x < kKeys) {
      for (int row = 1; row < kRows; ++row) totals[0][threadIdx.x] += totals[row][threadIdx.x];
    }
    __syncthreads();
    if (dbias.shape[3] == 1 && threadIdx.x < kRows) {
      for (int key = 1; key < kKeys; ++key) totals[threadIdx.x][0] += totals[threadIdx.x][key];
    }
    __syncthreads();
    const int64_t row = int64_t{tile.at[2]} * kRows, key = int64_t{tile.at[3]} * kKeys;
    const int column = threadIdx.x % kKeys, rows = min(dbias.shape[2] - row, int64_t{kRows});
    if (key + column >= dbias.shape[3]) return;
    const int64_t first = offset_of(dbias, tile.at[0], tile.at[1], row, key + column);
    with_float_type(dbias.dtype, [&]<class T>(T) {
      for (int r = threadIdx.x / kKeys; r < rows; r += blockDim.x / kKeys) {
        static_cast<T*>(dbias.data)[first + r * dbias.stride[2]] = narrow<T>(totals[r][column]);
      }
    });
  }
};

}  // namespace fmha::cuda::gradients
