// What comes before any backward kernel: each row's offset and delta, the zeros that no job writes,
// and fresh counters. The first blocks clear, and each other one takes a tile of one head's rows.
#pragma once

#include "device/alibi.cuh"
#include "device/overlap.cuh"
#include "device/padding.cuh"
#include "gradients/jobs.cuh"

namespace fmha::cuda::gradients {

// The whole block calls this once, and thread 0 gets the sum.
template <class Real>
FMHA_DEVICE Real block_sum(Real x) {
  __shared__ Real by_warp[32];
#pragma unroll
  for (int step = 1; step < 32; step *= 2) x += __shfl_xor_sync(kAllLanes, x, step);
  if (lane() == 0) by_warp[threadIdx.x / 32] = x;
  __syncthreads();
  x = 0;
#pragma unroll 1
  for (int warp = 0; warp < blockDim.x / 32; ++warp) x += by_warp[warp];
  return x;
}

template <class T>
class Prepare {
  using Real = RealOf<T>;
  static constexpr int kTeam = kThreadsToPrepareRow;

 public:
  static constexpr int kSharedBytes = 0;

  static FMHA_DEVICE void run(const PrepareParams& params) {
    const Pass& pass = params.pass;
    await_previous_kernel();
    admit_next_kernel();
    if (blockIdx.x < params.clearing_blocks) return clear(params);
    // The first jobs' rows come last, and are then still in the L2 cache.
    const uint32_t block = gridDim.x - 1 - blockIdx.x, heads = pass.problem.q.shape[1];
    const uint32_t run = pass.rows.per_sequence ? pass.rows.per_sequence : pass.rows.count;
    prepare_tile(params, block / run % heads, block / run / heads * run + block % run);
  }

 private:
  static FMHA_DEVICE void clear(const PrepareParams& params) {
    const Pass& pass = params.pass;
    const int thread = blockIdx.x * blockDim.x + threadIdx.x;
    const int threads = params.clearing_blocks * blockDim.x;
#pragma unroll 1
    for (int64_t i = thread; i < params.counter_count; i += threads) params.counters[i] = 0;
#pragma unroll 1
    for (int i = 0; i < 3; ++i) {
      const fmha_tensor& t = i == 0 ? pass.dq : i == 1 ? pass.dk : pass.dv;
      if (!present(t)) continue;
      for_padding(
          pass.problem, i ? Tokens::kKeys : Tokens::kQueries, thread / 32, threads / 32,
          [&](int64_t batch, int head, int64_t token) { clear_row<T>(t, batch, head, token); });
    }
  }

  static FMHA_DEVICE void prepare_tile(const PrepareParams& params, int head, int tile) {
    const Pass& pass = params.pass;
    const Problem& p = pass.problem;
    const Sequence sequence = Sequence::of(p, sequence_holding(p, pass.rows, tile).sequence);
    const int size = pass.rows.size(), r = threadIdx.x / kTeam;
    const int index = tile - pass.rows.first(sequence.number, sequence.q.start);
    const bool exists = index >= 0 && int64_t{index} * size + r < sequence.q.length;
    const int row = exists ? index * size + r : 0;
    const Real lse = exists ? read(p.lse, sequence, head, row) : -kInfinity;
    Real delta = exists ? share_of_product(params, sequence, head, row) : 0;
#pragma unroll
    for (int step = 1; step < kTeam; step *= 2) delta += __shfl_xor_sync(kAllLanes, delta, step);
    if (exists) clear_if_blind(pass, sequence, head, row);

    const bool leads = threadIdx.x % kTeam == 0, counts = leads && lse != -kInfinity;
    if (counts && present(pass.dlse)) delta -= read(pass.dlse, sequence, head, row);
    const int64_t place = pass.row_place(head, tile);
    if (leads) {
      Real* terms = pass.terms_at<Real>(place) + r;
      terms[0] = counts ? offset(params, sequence, head, row, lse) : -kInfinity;
      terms[size] = counts ? delta : 0;
    }
    if (!present(pass.dsinks)) return;
    const Real sink = load_real<Real>(p.sinks, offset_of(p.sinks, head));
    const Real sink_term = block_sum(counts ? -exp(fmin(sink - lse, Real{0})) * delta : 0);
    if (threadIdx.x == 0) static_cast<Real*>(params.sink_terms)[place] = sink_term;
  }

  static FMHA_DEVICE Real read(const fmha_tensor& t, const Sequence& sequence, int head, int row) {
    return static_cast<const Real*>(t.data)[sequence.q.offset(t, head, row)];
  }

  // Scores leave out the part of ALiBi's distance that lies outside the keys, so the LSE must too.
  static FMHA_DEVICE Real offset(const PrepareParams& params, const Sequence& sequence, int head,
                                 int row, Real lse) {
    const Problem& p = params.pass.problem;
    if (!present(p.alibi_slopes)) return -lse * Real(params.offset_unit);
    const RowPosition position{row + sequence.diagonal, sequence.k.length};
    const double slope = slope_of<double>(p, sequence.number, head);
    return saturate_to<Real>(-(lse + slope * position.distance_to_keys()) * params.offset_unit);
  }

  // This lane's part of dout . out.
  static FMHA_DEVICE Real share_of_product(const PrepareParams& params, const Sequence& sequence,
                                           int head, int row) {
    const fmha_tensor &out = params.pass.problem.out, &dout = params.pass.dout;
    const T* a = static_cast<const T*>(out.data) + sequence.q.offset(out, head, row);
    const T* b = static_cast<const T*>(dout.data) + sequence.q.offset(dout, head, row);
    const int channels = out.shape[3], member = threadIdx.x % kTeam;
    Real sum = 0;
    if (!params.reads_pieces) {
#pragma unroll 2
      for (int c = member; c < channels; c += kTeam) {
        sum += widen(a[c * out.stride[3]]) * widen(b[c * dout.stride[3]]);
      }
      return sum;
    }
    constexpr int kInPiece = 16 / sizeof(T), kBatch = 4;
    struct Piece {
      T at[kInPiece];
    };
#pragma unroll 1
    for (int first = member * kInPiece; first < channels; first += kBatch * kTeam * kInPiece) {
      uint4 x[kBatch] = {}, y[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int c = first + i * kTeam * kInPiece;
        if (c >= channels) break;
        x[i] = __ldcs(reinterpret_cast<const uint4*>(a + c));
        y[i] = *reinterpret_cast<const uint4*>(b + c);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const auto left = __builtin_bit_cast(Piece, x[i]), right = __builtin_bit_cast(Piece, y[i]);
        Real part = 0;
#pragma unroll
        for (int j = 0; j < kInPiece; ++j) part += widen(left.at[j]) * widen(right.at[j]);
        sum += part;
      }
    }
    return sum;
  }

  // No job may come by a row that sees no key.
  static FMHA_DEVICE void clear_if_blind(const Pass& pass, const Sequence& sequence, int head,
                                         int row) {
    const Keys keys = sequence.keys_seen(pass.problem, row, 1);
    const fmha_tensor& dq = pass.dq;
    if (keys.begin < keys.end || !present(dq)) return;
    T* to = static_cast<T*>(dq.data) + sequence.q.offset(dq, head, row);
#pragma unroll 1
    for (int c = threadIdx.x % kTeam; c < int(dq.shape[3]); c += kTeam) to[c * dq.stride[3]] = T{};
  }
};

// Zeros for the part of dbias that a sweep may not come by. A warp takes a row at a time.
struct ClearUnseen {
  static constexpr int kSharedBytes = 0;

  static FMHA_DEVICE void run(const PrepareParams& params) {
    const Problem& p = params.pass.problem;
    const fmha_tensor& dbias = params.pass.dbias;
    const auto [sequences, heads, rows, keys] = dbias.shape;
    const int warps = blockDim.x / 32;
#pragma unroll 1
    for (int64_t index = blockIdx.x * warps + threadIdx.x / 32; index < sequences * heads * rows;
         index += gridDim.x * warps) {
      const int64_t plane = index / rows, row = index % rows;
      const Sequence sequence = Sequence::of(p, plane / heads);
      const Keys seen = row < sequence.q.length ? sequence.keys_seen(p, row, 1) : Keys{};
      with_float_type(dbias.dtype, [&]<class T>(T) {
        T* to = static_cast<T*>(dbias.data) + offset_of(dbias, sequence.number, plane % heads, row);
        const auto clear = [&](int64_t begin, int64_t end) {
          for (int64_t key = begin + lane(); key < end; key += 32) to[key * dbias.stride[3]] = T{};
        };
        clear(0, min(int64_t{seen.begin}, dbias.shape[3]));
        clear(max(seen.begin, seen.end), dbias.shape[3]);
      });
    }
  }
};

// A block adds up one head's terms.
struct SumSinks {
  static constexpr int kSharedBytes = 0;

  static FMHA_DEVICE void run(const PrepareParams& params) {
    const Pass& pass = params.pass;
    const fmha_tensor terms{.data = params.sink_terms, .dtype = pass.problem.lse.dtype};
    double sum = 0;
    for (int tile = threadIdx.x; tile < pass.rows.count; tile += blockDim.x) {
      sum += load_real<double>(terms, pass.row_place(blockIdx.x, tile));
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) store_real(pass.dsinks, offset_of(pass.dsinks, blockIdx.x), sum);
  }
};

}  // namespace fmha::cuda::gradients
