// The warp that takes jobs from the grid's common queue and fetches their queries.
#pragma once

#include "device/overlap.cuh"
#include "device/running_sum.cuh"
#include "schedule/queue.cuh"
#include "sm90/forward/layout.cuh"
#include "sm90/shared/gather.cuh"
#include "sm90/shared/tickets.cuh"

namespace fmha::cuda::sm90::forward {

// Numbers the jobs. Head follows head, so that k and v stay in L2; but the last few heads go
// together, longest jobs first, so that all multiprocessors end at the same time.
template <class L>
class JobOrder {
 public:
  FMHA_DEVICE explicit JobOrder(const Params& params) : params_(params), p_(params.problem) {}

  // The whole warp calls this, with tickets that only grow.
  FMHA_DEVICE Job find(uint32_t ticket) {
    if constexpr (L::kScheduled) return find_scheduled(ticket);
    if (ticket >= params_.job_limit) return {};
    if constexpr (!L::kSplits) return find_rows(ticket);
    Job job = find_rows(params_.splits.quotient(ticket));
    job.split = params_.splits.remainder(ticket), job.splits = params_.splits.value;
    const uint32_t line = (job.sequence * int(p_.q.shape[1]) + job.head) * int(p_.max_q_len);
    job.first_partial = line * job.splits + job.split;
    return job;
  }

 private:
  static constexpr int kJobRows = L::kGroups * kGroupRows;

  struct Place {
    uint32_t head, run;
  };

  FMHA_DEVICE Job find_scheduled(uint32_t ticket) const {
    const schedule::Entry entry = entry_of(params_.queue, ticket);
    const uint32_t length = entry.splits ? query_span(p_, entry.sequence).length : 0;
    if (length == 0) return {};
    const uint32_t number = ticket - entry.first_job, splits = entry.splits;
    const Place at = place(number / splits, p_.q.shape[1], runs_in(length));
    Job job = describe(entry.sequence, at.head, at.run);
    job.split = number % splits, job.splits = splits;
    job.first_partial = entry.first_partial + at.head * length * splits + job.split;
    if constexpr (L::kFp8) {
      // Axes that these lack, such as the batch of packed arrays, have a stride of 0.
      const auto of = [&](const fmha_tensor& scales, int head) {
        return scale_at(scales, offset_of(scales, job.sequence, head));
      };
      const int kv_head = job.head / p_.heads_per_kv_head;
      job.scale = p_.scale_f32 * of(p_.q_scale, job.head) * of(p_.k_scale, kv_head);
      job.value_scale = of(p_.v_scale, kv_head);
    }
    return job;
  }

  FMHA_DEVICE Job find_rows(uint32_t ticket) {
    const uint32_t heads = p_.q.shape[1];
    if (L::kSparse && params_.jobs.numbers && ticket >= params_.jobs.unlisted) {
      await_previous_kernel();
      const sparse::Chart& chart = params_.chart;
      const auto [head, number] = job_at(chart, heads, params_.jobs.numbers[ticket]);
      const sparse::Line line = chart.lines[chart.place(head, number)];
      return line.sequence < 0 ? Job{} : describe(line.sequence, head, line.tile);
    }
    if (!present(p_.seqstart_q) && !present(p_.q_eff_lens)) {
      const Place at = place(ticket, heads * uint32_t(p_.sequences), runs_in(p_.max_q_len));
      return describe(at.head / heads, at.head % heads, at.run);
    }
    const uint32_t run = ticket / heads;
    for (; first_sequence_ < p_.sequences; first_sequence_ += 32) {
      const int sequence = first_sequence_ + lane();
      const uint32_t runs = sequence < p_.sequences ? runs_in(query_span(p_, sequence).length) : 0;
      const uint32_t end = runs_before_ + running_sum(runs);
      if (const unsigned later = __ballot_sync(kAllLanes, run < end)) {
        const int owner = __ffs(later) - 1;
        const uint32_t begin = __shfl_sync(kAllLanes, end - runs, owner);
        const Place at = place(ticket - begin * heads, heads, __shfl_sync(kAllLanes, runs, owner));
        return describe(first_sequence_ + owner, at.head, at.run);
      }
      runs_before_ = __shfl_sync(kAllLanes, end, 31);
    }
    return {};
  }

  FMHA_DEVICE bool is_even() const {
    return p_.window_right == FMHA_UNBOUNDED && !present(p_.mask);
  }

  FMHA_DEVICE uint32_t runs_in(uint32_t rows) const { return (rows + kJobRows - 1) / kJobRows; }

  FMHA_DEVICE Place place(uint32_t index, uint32_t heads, uint32_t runs) const {
    const uint32_t together = is_even() || (L::kSparse && !L::kScheduled)
                                  ? 1
                                  : min(heads, 5 * params_.runs_at_once / (2 * runs) + 1);
    const uint32_t alone = heads - together;
    if (index < alone * runs) return {index / runs, runs - 1 - index % runs};
    index -= alone * runs;
    return {alone + index % together, runs - 1 - index / together};
  }

  FMHA_DEVICE Job describe(int sequence, int head, int run) const {
    const Span q = query_span(p_, sequence), k = key_span(p_, sequence);
    // Where later rows see more keys, the odd blocks make a short job first rather than last. But
    // a chart's lines start at row 0.
    const int spare = is_even() || L::kSparse ? 0 : runs_in(q.length) * kJobRows - int(q.length);
    const int first = run * kJobRows - spare / kGroupRows * kGroupRows;
    Job job{.sequence = sequence,
            .head = head,
            .first_row = max(first, 0),
            .end_row = min(first + kJobRows, int(q.length)),
            .q_start = int(q.start),
            .k_start = int(k.start),
            .kv_len = int(k.length),
            .diagonal = int(diagonal_of(p_, sequence, q.length, k.length))};
    if constexpr (L::kSparse) {
      const sparse::Chart& chart = params_.chart;
      const int place = chart.place(head, chart.first_line(sequence, job.q_start) + run);
      sparse::prefetch_patches(chart, place);
      sparse::prefetch_bounds(p_, chart, place);
      job.line = {chart, place, sequence};
    }
    return job;
  }

  const Params& params_;
  const Problem& p_;
  int first_sequence_ = 0;
  uint32_t runs_before_ = 0;
};

template <class L>
  requires(!L::kAligned)
FMHA_DEVICE void load_queries(const Params& params, typename L::Shared& shared, const Job& job,
                              uint32_t number) {
#pragma unroll 1
  for (int group = 0; group < L::kGroups; ++group) {
    const Rows rows = query_rows(params.problem, job, job.first_row + group * kGroupRows);
    shared.q_drained[group].wait(number - 1);
    LooseRows(params.problem.q, params.piece_bytes.q, rows, L::first_channel(L::kD))
        .load<kGroupRows, L::kHeldD / kPanelChannels>(shared_address(shared.q[group]), {0, 1});
    arrive_when_loaded(shared.q_filled[group]);
  }
}

template <class L>
  requires(L::kAligned)
FMHA_DEVICE void load_queries(const Params& params, typename L::Shared& shared, const Job& job,
                              uint32_t number) {
  const auto rows_of = [&](int group) {
    return Coordinates(params.q,
                       query_rows(params.problem, job, job.first_row + group * kGroupRows));
  };
#pragma unroll 1
  for (int group = 0; group < L::kGroups; ++group) {
    shared.q_drained[group].wait(number - 1);
    if (lane() == 0) {
      shared.q_filled[group].arrive_expecting(sizeof shared.q[group]);
      for (int channel = 0; channel < L::kD; channel += L::kDepth) {
        load_panel(params.q, rows_of(group), L::first_channel(L::kD) + channel,
                   shared_address(shared.q[group]) + 2 * kGroupRows * channel,
                   shared.q_filled[group]);
      }
    }
    __syncwarp();
  }
}

template <class L>
FMHA_DEVICE void prefetch_queries(const Params& params, const Job& job) {
  if (!L::kAligned || lane() >= L::kGroups * L::kHeldD / L::kDepth) return;
  const Rows rows =
      query_rows(params.problem, job, job.first_row + lane() % L::kGroups * kGroupRows);
  prefetch_panel(params.q, Coordinates(params.q, rows), lane() / L::kGroups * L::kDepth);
}

template <class L>
FMHA_DEVICE void hand_out_jobs(const Params& params, typename L::Shared& shared) {
  JobOrder<L> order(params);
  uint32_t ticket = blockIdx.x / L::kBlocks, with_queries = 0;
  const uint32_t blocks = L::kScheduled ? min(params.queue.counts->blocks, gridDim.x) : 0;
  if (L::kScheduled && ticket >= blocks) ticket = INT32_MAX;
  for (uint32_t number = 0;; ++number) {
    const Job job = order.find(ticket);
    if (lane() == 0) {
      shared.jobs[number % kJobsKept] = job;
      shared.job_ready.arrive();
    }
    __syncwarp();
    // The wait for q's buffer would hold back the next job's keys, and leave the memory idle. The
    // loader asks for more before it starts a job of one step, so there q can be a job behind.
    const bool is_over = job.end_row == 0;
    const bool lags = params.problem.max_kv_len <= L::kKeys && number > 0;
    // The buffer stays in use until the last moment, so bring its next contents near.
    if (!is_over && (lags || (!L::kQInRegisters && number > 0))) prefetch_queries<L>(params, job);
    for (; with_queries < number + !(is_over || lags); ++with_queries) {
      load_queries<L>(params, shared, shared.jobs[with_queries % kJobsKept], with_queries);
    }
    if (is_over) break;
    // A job drawn early might wait here while another multiprocessor is idle.
    shared.job_wanted.wait(number);
    ticket = L::kScheduled    ? blocks + draw_job(params.queue)
             : params.tickets ? draw_ticket(params.tickets)
                              : params.job_limit;
  }
  if constexpr (!L::kScheduled) return_tickets(params.tickets);
}

}  // namespace fmha::cuda::sm90::forward
