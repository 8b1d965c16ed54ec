// What a ticket of a sparse sweep stands for, and the steps that its chart shows to that job.
#pragma once

#include "gradients/jobs.cuh"
#include "sparse/chart.cuh"

namespace fmha::cuda::gradients {

// As `order_tickets` does for a dense sweep, with the lengths that only the GPU knows.
FMHA_DEVICE Ticket read_sparse_ticket(const Sweep& sweep, const Census& census, uint32_t number) {
  const uint32_t streams = sweep.roster.streams;
  const float steps = __fdividef(census.steps, max(census.busy_tiles, 1u));
  const uint32_t least = __fdividef(sweep.roster.spacing, steps + 1) + 1;
  const uint32_t width = (streams - 1) / max(streams / least, 1u) + 1;
  const uint32_t first = number / census.most_jobs / width * width;
  const uint32_t lanes = min(width, streams - first), within = number - first * census.most_jobs;
  return {first + within % lanes, within / lanes, false};
}

FMHA_DEVICE int chart_place(const sparse::Chart& chart, const Sequence& sequence, int head,
                            int tile) {
  return chart.place(head, chart.first_line(sequence.number, sequence.q.start) + tile);
}

// The line of the job's sequence for a tile of rows.
FMHA_DEVICE sparse::LineReader line_of(const Sweep& sweep, const Job& job, int head, int tile) {
  const sparse::Chart& chart = sweep.roster.chart;
  return {chart, chart_place(chart, job.sequence, head, tile), job.sequence.number};
}

// A job that owns rows numbers its steps by rank. One that owns keys numbers them as a dense job
// does, and takes only some.
template <Tokens kOwn>
FMHA_DEVICE void find_sparse_job(const Problem& p, const Sweep& sweep, Ticket ticket, Job& job) {
  const int tiles = sweep.tiles.value, order = ticket.order;
  const uint32_t heads = sweep.slices.quotient(ticket.stream);
  const Duty* duties =
      sweep.duties_of(sweep.heads.remainder(heads)) + int64_t{sweep.heads.quotient(heads)} * tiles;
  const auto duty_at = [&](int i) -> const Duty& { return duties[sweep.tile_in_order(i)]; };
  const int more_parts = duty_at(tiles - 1).end_job - tiles;
  job.exists = false;
  if (order >= tiles + more_parts) return;
  const int least = max(order - more_parts, 0), candidates = min(order, tiles - 1) - least + 1;
  const int index = least + last_starting_by(order, candidates, [&](int i) {
                      return int(duty_at(least + i - 1).end_job);
                    });
  const Duty& duty = duty_at(index);
  place_job<kOwn>(p, sweep, ticket.stream, sweep.tile_in_order(index), job);
  if (!job.exists) return;

  const int parts = duty.parts(), part = order - (duty.end_job - parts), size = duty.steps_per_part;
  const int begin = duty.begin(), start = size ? (begin / size + part) * size : 0;
  // Wild starts can add another sequence's steps to a duty.
  const int most = kOwn == Tokens::kQueries
                       ? line_of(sweep, job, job.head, job.first >> sweep.own.shift).shown()
                       : most_steps(sweep, job.sequence);
  job.turn = {part, part == parts - 1};
  job.end = min(job.turn.is_last ? int(duty.end) : start + size, most);
  job.begin = min(max(begin, start), job.end);
}

// Leaves a job that does not exist once all are taken.
template <Tokens kOwn>
FMHA_DEVICE void draw_sparse_job(const Problem& p, const Sweep& sweep, Job& job) {
  job.exists = false;
  while (!job.exists) {
    const uint32_t number = atomicAdd(sweep.tickets, 1);
    const Census census = *sweep.roster.census;
    if (number >= census.most_jobs * sweep.roster.streams) return;
    find_sparse_job<kOwn>(p, sweep, read_sparse_ticket(sweep, census, number), job);
  }
}

// The whole block calls this, and `do_job()` for each job that it gets in `job`.
template <bool kSparse, class DoJob>
FMHA_DEVICE void for_jobs_of_keys(const SweepParams& params, Job& job, DoJob do_job) {
  const Sweep& sweep = params.sweep;
  do {
    if (kSparse) __syncthreads();
    if (threadIdx.x == 0 && kSparse) {
      draw_sparse_job<Tokens::kKeys>(params.pass.problem, sweep, job);
    } else if (threadIdx.x == 0) {
      find_job<Tokens::kKeys>(params.pass.problem, sweep, atomicAdd(sweep.tickets, 1), job);
    }
    __syncthreads();
    if (!job.exists) return;
    do_job();
  } while (kSparse);
}

// A step that the chart shows to a job that owns keys.
struct ShownStep {
  int number;
  uint32_t sight;  // the tile's rank in the rows' line, and two bits

  static constexpr uint32_t kBroken = 1, kEndsLine = 2, kRankShift = 2;

  FMHA_DEVICE RowStep row_step(const Pass& pass, const Sweep& sweep, const Job& job) const {
    RowStep step(pass, sweep, job, number);
    step.turn = {int(sight >> kRankShift), bool(sight & kEndsLine)};
    step.has_edge |= sight & kBroken;
    return step;
  }
};

// Goes down through such steps, from below `end`. A whole warp calls each method, and looks at 32
// steps at a time.
class ShownSteps {
 public:
  FMHA_DEVICE ShownSteps(const Sweep& sweep, const Job& job, int end)
      : sweep_(sweep), job_(job), top_(end + 31) {
    look_further();
  }

  FMHA_DEVICE bool any() const { return left_; }

  FMHA_DEVICE ShownStep take() {
    const int finder = __ffs(left_) - 1;
    const ShownStep step{top_ - finder, __shfl_sync(kAllLanes, sight_, finder)};
    left_ &= left_ - 1;
    look_further();
    return step;
  }

 private:
  FMHA_DEVICE void look_further() {
#pragma unroll 1
    while (!left_ && top_ - 32 >= job_.begin) {
      top_ -= 32;
      const int number = max(top_ - lane(), job_.begin), tile = sweep_.members.quotient(number);
      const int head = (job_.head - tile) * int(sweep_.members.value) + number;
      const sparse::LineReader line = line_of(sweep_, job_, head, tile);
      const sparse::Sight sight =
          line.sight_of(sweep_.roster.chart, job_.first >> sweep_.own.shift);
      sight_ = sight.rank << ShownStep::kRankShift | sight.is_broken * ShownStep::kBroken |
               (sight.rank + 1 == line.shown()) * ShownStep::kEndsLine;
      left_ = __ballot_sync(kAllLanes, sight.is_shown && top_ - lane() >= job_.begin);
      if (!left_) skip_idle_buckets();
    }
  }

  // Or one row that sees every key would have each job look through all the rows on its way there.
  FMHA_DEVICE void skip_idle_buckets() {
    const Sequence& sequence = job_.sequence;
    const int tile =
        sweep_.own.first(sequence.number, sequence.k.start) + (job_.first >> sweep_.own.shift);
    const int shift = bucket_shift(sweep_, sequence), next = top_ - 32;
    const int wanted = max((next >> shift) + 1 - 32 * lane(), 0);
    const uint32_t busy =
        sweep_.duties_of(job_.head)[tile].busy_buckets[lane()] & __funnelshift_lc(~0u, 0, wanted);
    const int end = __reduce_max_sync(kAllLanes, busy ? 32 * lane() + 32 - __clz(busy) : 0);
    top_ = min(next, (end << shift) - 1) + 32;
  }

  const Sweep& sweep_;
  const Job& job_;
  int top_;            // the step that lane 0 looked at
  uint32_t left_ = 0;  // lanes whose steps are shown, and not yet taken
  uint32_t sight_;
};

}  // namespace fmha::cuda::gradients
