// The backward kernel that takes every dtype, head dim, stride and option, without tensor cores.
// A block owns 64 keys, and a slice of kChannels channels of all three gradients.
#pragma once

#include "general/backward/products.cuh"

namespace fmha::cuda::general::backward {

template <class T, int kChannels, bool kSparse>
class Kernel {
  using Tile = Products<T>;
  using Real = RealOf<T>;
  using Places = typename Tile::Places;
  using Source = typename Tile::Source;
  using Sums = typename Tile::Sums;
  static constexpr int N = Tile::kScores, kPanels = kChannels / kWidth;
  static_assert(kPanels * kThreads / 32 <= Relay::kCounters);

 public:
  static constexpr int kSharedBytes = Tile::kSharedBytes;

  static FMHA_DEVICE void run(const SweepParams& params) {
    extern __shared__ __align__(128) unsigned char memory[];
    __shared__ Job job;
    for_jobs_of_keys<kSparse>(params, job, [&] { Kernel(params, job, memory).do_job(); });
  }

 private:
  FMHA_DEVICE Kernel(const SweepParams& params, const Job& job, unsigned char* memory)
      : pass_(params.pass), sweep_(params.sweep), job_(job), memory_(memory) {}

  static FMHA_DEVICE int warp() { return threadIdx.x / 32; }
  FMHA_DEVICE auto& shared() const { return *reinterpret_cast<typename Tile::Shared*>(memory_); }
  FMHA_DEVICE Real scale() const { return ScoreSteps<Exact<Real>>::scale(pass_.problem); }
  FMHA_DEVICE int channel(int panel) const { return job_.slice * kChannels + panel * kWidth; }

  FMHA_DEVICE void do_job() {
    if constexpr (kSparse) {
#pragma unroll 1
      for (ShownSteps steps(sweep_, job_, job_.end); steps.any();) {
        take_step(steps.take().row_step(pass_, sweep_, job_));
      }
    } else {
#pragma unroll 1
      for (int step = job_.end - 1; step >= job_.begin; --step)
        take_step({pass_, sweep_, job_, step});
    }
    finish(dk_, 0, pass_.dk, scale());
    finish(dv_, 1, pass_.dv, dropout_scale<Real>(pass_.problem));
  }

  FMHA_DEVICE void take_step(const RowStep& step) {
    const Problem& p = pass_.problem;
    const Sequence& sequence = job_.sequence;
    const int row = step.row + Tile::thread_row();
    Sums s = {}, dp = {};
    Tile::multiply(pass_, {sequence, step.head, step.row, job_.first}, s, dp, memory_);

    const RowTerms<Real, Places, N> terms(pass_, sequence, step.head, row);
    Weights<Exact<Real>, Places, N, Variant{.options = true, .sparse = kSparse}> weights(
        p, sequence, step.head, row, job_.first + Tile::thread_key());
    if (kSparse && step.has_edge) weights.read_chart(sweep_.roster.chart);
    weights.find_factors(dp, terms.delta());
    weights.find(s, dp, terms.offset());
    weights.hide(s, step.has_edge);
    multiply_into(dp, s);
    if (job_.slice == 0) weights.store_dbias(pass_, dp);
    weights.drop(s);

    const auto add_to = [](Real(&total)[kPanels* N]) {
      return [&total](int panel, const Sums& sums) {
#pragma unroll
        for (int i = 0; i < kPanels * N; ++i) total[i] += i / N == panel ? sums[i % N] : 0;
      };
    };
    if (present(pass_.dv)) {
      multiply<Order::kByColumns>(s, {pass_.dout, sequence.q, step.head, step.row}, add_to(dv_));
    }
    if (present(pass_.dk)) {
      multiply<Order::kByColumns>(dp, {p.q, sequence.q, step.head, step.row}, add_to(dk_));
    }
    if (present(pass_.dq)) {
      multiply<Order::kByRows>(dp, {p.k, sequence.k, job_.head, job_.first},
                               [&](int panel, Sums& sums) { relay_dq(step, panel, sums); });
    }
  }

  // The tile `left`, or its transpose, times each of this slice's panels of `right`.
  template <Order kOrder, class Take>
  FMHA_DEVICE void multiply(const Sums& left, const Source& right, Take take) const {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int row = Tile::thread_row() + Places::row(i);
      const int key = Tile::thread_key() + Places::column(i);
      auto& at = shared().left.at;
      (kOrder == Order::kByRows ? at[row][key] : at[key][row]) = left[i];
    }
#pragma unroll 1
    for (int panel = 0; panel < kPanels && channel(panel) < right.tensor.shape[3]; ++panel) {
      if (panel > 0) __syncthreads();
      right.fill(shared().right, channel(panel));
      __syncthreads();
      Real product[4][4] = {};
      general::multiply(product, shared().left, shared().right,
                        min(right.stored.length - right.first, kWidth));
      take(panel, reinterpret_cast<Sums&>(product));
    }
  }

  FMHA_DEVICE void relay_dq(const RowStep& step, int panel, Sums& sums) const {
    const int share = warp() * kPanels + panel;
    const Baton<Real, N> baton(pass_.dq_relay,
                               int64_t{step.place} * sweep_.slices.value + job_.slice,
                               kWidth * kChannels, share * 32 * N, share, step.turn);
    if (!baton.add_and_pass_on(sums)) return;
    store(sums, scale(), {pass_.dq, job_.sequence.q, step.head, step.row}, panel);
  }

  FMHA_DEVICE void finish(Real (&total)[kPanels * N], int which, const fmha_tensor& gradient,
                          Real factor) const {
    if (!present(gradient)) return;
    const int share = warp() * 2 + which;
    if (!join_parts(total, sweep_, job_, 2 * kWidth * kChannels, share * 32 * kPanels * N, share))
      return;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      store(total + panel * N, factor, {gradient, job_.sequence.k, job_.head, job_.first}, panel);
    }
  }

  FMHA_DEVICE void store(const Real* sums, Real factor, const Source& to, int panel) const {
    const fmha_tensor& t = to.tensor;
    const int token = to.first + Tile::thread_row(), first = channel(panel) + 4 * thread_column();
    T* origin = static_cast<T*>(t.data) + to.stored.offset(t, to.head, token) + first * t.stride[3];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (token + i / 4 >= to.stored.length || first + i % 4 >= int(t.shape[3])) continue;
      origin[offset_of(t, 0, 0, i / 4, i % 4)] = narrow<T>(factor * sums[i]);
    }
  }

  const Pass& pass_;
  const Sweep& sweep_;
  const Job& job_;
  unsigned char* const memory_;
  Real dk_[kPanels * N] = {}, dv_[kPanels * N] = {};
};

}  // namespace fmha::cuda::general::backward
