// The warp that draws jobs, fetches their tiles, and tells the other warps what each step is.
#pragma once

#include "sm90/backward/layout.cuh"

namespace fmha::cuda::sm90::backward {

template <class L>
class Loader {
 public:
  FMHA_DEVICE Loader(const Params& params, typename L::Shared& shared)
      : params_(params), shared_(shared) {}

  FMHA_DEVICE void run() {
#pragma unroll 1
    for (uint32_t number = 0;; ++number) {
      Job& job = shared_.jobs[number % kJobsKept];
      alone([&] { draw(job); });
      Steps steps(params_.sweep, job, job.exists ? job.end : job.begin);
      const bool has_steps = steps.any();
      alone([&] {
        if (L::kSeeksSteps && !has_steps) job.end = job.begin;
        if (!has_steps || number == 0) return;
        prefetch_own<kValueSide>(job);
        prefetch_own<kScoreSide>(job);
      });
      // The ring has room before the last job's own tiles are free.
      if (has_steps) stream(job, steps);
      alone([&] { load_own<kValueSide>(job, number, has_steps); });
      if (!job.exists) break;
      alone([&] { load_own<kScoreSide>(job, number, has_steps); });
#pragma unroll 1
      while (steps.any()) stream(job, steps);
      alone([&] {
        order_own(job, kDk, params_.pass.dk);
        order_own(job, kDv, params_.pass.dv);
      });
    }
    alone([&] {
      order({.result = kNoMore});
      order({.result = kNoMore});
    });
  }

 private:
  static constexpr bool kOwnsKeys = L::kOwn == Tokens::kKeys;

  class EveryStep {
   public:
    FMHA_DEVICE EveryStep(const Sweep&, const Job& job, int end) : job_(job), end_(end) {}
    FMHA_DEVICE bool any() const { return end_ > job_.begin; }
    FMHA_DEVICE int take() { return --end_; }

   private:
    const Job& job_;
    int end_;
  };
  using Steps = std::conditional_t<L::kSeeksSteps, ShownSteps, EveryStep>;

  // Where a whole warp seeks the steps, one lane does all else.
  template <class Act>
  static FMHA_DEVICE void alone(Act act) {
    if constexpr (L::kSeeksSteps) __syncwarp();
    if (!L::kSeeksSteps || elect()) act();
    if constexpr (L::kSeeksSteps) __syncwarp();
  }

  FMHA_DEVICE void draw(Job& job) const {
    const Sweep& sweep = params_.sweep;
    job.exists = false;
    job.begin = 0;
    if constexpr (L::kVariant.sparse) {
      draw_sparse_job<L::kOwn>(params_.pass.problem, sweep, job);
    } else {
      while (!job.exists) {
        const uint32_t ticket = atomicAdd(sweep.tickets, 1);
        if (ticket >= sweep.ticket_count) return;
        find_job<L::kOwn>(params_.pass.problem, sweep, ticket, job);
      }
    }
  }

  static FMHA_DEVICE Rows rows_of(const Stored& stored, int head, int first) {
    return {stored.batch, head, stored.start + first, stored.length - first};
  }
  static FMHA_DEVICE Rows own_rows(const Job& job) {
    return rows_of(job.sequence.stored(L::kOwn), job.head, job.first);
  }

  template <Side kSide>
  FMHA_DEVICE void prefetch_own(const Job& job) const {
    const Coordinates at(params_.own[kSide], own_rows(job));
#pragma unroll
    for (int channel = 0; channel < L::channels(kSide); channel += kPanelChannels) {
      prefetch_panel(params_.own[kSide], at, channel);
    }
  }

  template <Side kSide, int kTokens>
  static FMHA_DEVICE void load(const RowMap& map, Rows rows, uint32_t to, Barrier& filled,
                               int more_bytes = 0) {
    filled.arrive_expecting(2 * kTokens * L::channels(kSide) + more_bytes);
    const Coordinates at(map, rows);
#pragma unroll
    for (int channel = 0; channel < L::channels(kSide); channel += kPanelChannels) {
      load_panel(map, at, channel, to + 2 * kTokens * channel, filled);
    }
  }

  // The first of the two also announces the job.
  template <Side kSide>
  FMHA_DEVICE void load_own(const Job& job, uint32_t number, bool has_steps) {
    shared_.own_drained[kSide].wait(number - 1);
    Barrier& filled = shared_.own_filled[kSide];
    if (!has_steps) return filled.arrive();
    load<kSide, L::kOwnTokens>(params_.own[kSide], own_rows(job), shared_.own_tile(kSide), filled);
  }

  FMHA_DEVICE void stream(const Job& job, Steps& steps) {
    const auto step = steps.take();
    if constexpr (L::kSeeksSteps) {
      const uint32_t flags = steps.any() ? 0 : kEndsJob;
      alone([&] { stream_rows(job, step.row_step(params_.pass, params_.sweep, job), flags); });
    } else if constexpr (kOwnsKeys) {
      stream_rows(job, {params_.pass, params_.sweep, job, step}, 0);
    } else if constexpr (L::kVariant.sparse) {
      const Sweep& sweep = params_.sweep;
      const sparse::Sight sight =
          line_of(sweep, job, job.head, job.first / L::kOwnTokens).find(sweep.roster.chart, step);
      stream_keys(job, sight.tile * L::kStep, sight.is_broken * kEdge);
    } else {
      stream_keys(job, step * L::kStep, 0);
    }
  }

  FMHA_DEVICE void stream_rows(const Job& job, const RowStep& step, uint32_t flags) {
    const Pass& pass = params_.pass;
    const Turn turn = present(pass.dq) ? step.turn : Turn{0, true};
    flags |= step.has_edge * kEdge | (turn.index > 0) * kEarlierDq | turn.is_last * kEndsDq;
    const Rows rows = rows_of(job.sequence.q, step.head, step.row);
    fill({step.head, step.row, flags, step.place}, rows, pass.terms_at<float>(step.place));
    if constexpr (L::kMakesDq) order({rows, step.place, turn, kDq});
  }

  FMHA_DEVICE void stream_keys(const Job& job, int key, uint32_t flags) {
    const Problem& p = params_.pass.problem;
    flags |= job.sequence.has_edge(p, job.first, L::kOwnTokens, key, L::kStep) * kEdge;
    fill({job.head, key, flags}, rows_of(job.sequence.k, job.head / p.heads_per_kv_head, key),
         nullptr);
  }

  // The tile that is free first comes first.
  FMHA_DEVICE void fill(const Step& step, Rows rows, const float* terms) {
    auto& ring = shared_.ring;
    const auto first = cursor_.advance();
    ring.wait_until_free(first);
    shared_.steps[streamed_++ % kStepsKept] = step;
    load<kValueSide, L::kStep>(params_.streamed[kValueSide], rows,
                               shared_address(shared_.tiles[first.slot]), ring.filled[first.slot]);
    const auto second = cursor_.advance();
    ring.wait_until_free(second);
    Barrier& filled = ring.filled[second.slot];
    load<kScoreSide, L::kStep>(params_.streamed[kScoreSide], rows,
                               shared_address(shared_.tiles[second.slot]), filled, 4 * L::kTerms);
    if constexpr (kOwnsKeys) {
      load_bytes(shared_address(shared_.terms[second.slot / 2]), terms, 4 * L::kTerms, filled);
    }
  }

  FMHA_DEVICE void order_own(const Job& job, Result result, const fmha_tensor& gradient) {
    if (present(gradient) && job.turn.is_last) order({own_rows(job), 0, {0, true}, result});
  }

  FMHA_DEVICE void order(const Delivery& delivery) {
    if constexpr (L::kMethod != Method::kAllGradients) return;
    Channel& channel = shared_.channels[ordered_ % 2];
    const Cursor<kOrders> at{ordered_ / 2 % kOrders, ordered_ / 2 / kOrders % 2};
    channel.ring.wait_until_free(at);
    channel.orders[at.slot] = delivery;
    channel.ring.filled[at.slot].arrive();
    ++ordered_;
  }

  const Params& params_;
  typename L::Shared& shared_;
  Cursor<L::kSlots> cursor_;
  uint32_t streamed_ = 0, ordered_ = 0;
};

}  // namespace fmha::cuda::sm90::backward
