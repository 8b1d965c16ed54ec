// Draws a sparse sweep's chart, and finds the steps of each tile that the sweep's jobs own.
#pragma once

#include "device/padding.cuh"
#include "gradients/jobs.cuh"
#include "sparse/survey.cuh"

namespace fmha::cuda::gradients {

class Tally {
 public:
  static constexpr int kSharedBytes = 0;

  static FMHA_DEVICE void run(const TallyParams& params) {
    const Problem& p = params.pass.problem;
    const Sweep& sweep = params.sweep;
    const sparse::Chart& chart = sweep.roster.chart;
    const sparse::Line line = sparse::Survey::draw(p, chart);
    if (line.sequence < 0) return;
    const Sequence sequence = Sequence::of(p, line.sequence);
    const int head = blockIdx.x / chart.count;
    const int first_own = sweep.own.first(line.sequence, sequence.stored(sweep.own.tokens).start);
    Duty* duties = sweep.duties_of(sweep.members.quotient(head)) + first_own;

    if (sweep.own.tokens == Tokens::kQueries) {
      if (threadIdx.x == 0) add_steps(duties[line.tile], 0, line.shown);
      return;
    }
    const int members = chart.planes > 1 ? 1 : sweep.members.value;
    const int step = line.tile * sweep.members.value + sweep.members.remainder(head);
    const int shift = bucket_shift(sweep, sequence);
    const sparse::LineReader reader(chart, blockIdx.x, line.sequence);
    for (int rank = threadIdx.x; rank < line.shown; rank += blockDim.x) {
      const sparse::Sight sight = reader.find(chart, rank);
      Duty& duty = duties[sight.tile];
      add_steps(duty, step, members);
      if (sight.is_broken) atomicAdd(&duty.broken_steps, members);
      for (int bucket = step >> shift; bucket <= (step + members - 1) >> shift; ++bucket) {
        atomicOr(&duty.busy_buckets[bucket / 32], 1u << bucket % 32);
      }
    }
    if (line.shown == 0 && params.clears_dq) clear_dq(params, sequence, head, line.tile);
  }

 private:
  static FMHA_DEVICE void add_steps(Duty& duty, uint32_t first, uint32_t count) {
    atomicAdd(&duty.steps, count);
    atomicMax(&duty.end, first + count);
    atomicMax(&duty.begin_inverted, ~first);
  }

  // No job will come by these rows.
  static FMHA_DEVICE void clear_dq(const TallyParams& params, const Sequence& sequence,
                                   int first_head, int tile) {
    const Pass& pass = params.pass;
    const int heads = params.sweep.roster.chart.planes > 1 ? 1 : pass.dq.shape[1];
    const int first = tile << pass.rows.shift,
              end = min(first + pass.rows.size(), sequence.q.length);
    with_float_type(pass.dq.dtype, [&]<class T>(T) {
      for (int head = first_head; head < first_head + heads; ++head) {
        for (int row = first + threadIdx.x / 32; row < end; row += blockDim.x / 32) {
          clear_row<T>(pass.dq, sequence.q.batch, head, sequence.q.start + row);
        }
      }
    });
  }
};

// Cuts the longest duties into parts, and numbers the jobs. A block takes one stream's duties.
class Enrol {
 public:
  static constexpr int kSharedBytes = 0;

  static FMHA_DEVICE void run(const Sweep& sweep) {
    await_previous_kernel();
    admit_next_kernel();
    const int tiles = sweep.tiles.value;
    Duty* duties = sweep.roster.duties + int64_t{blockIdx.x} * tiles;
    unsigned long long own_steps = 0, steps = 0;
    uint32_t own_busy = 0, busy = 0;
    for (int i = threadIdx.x; i < tiles; i += blockDim.x) {
      own_steps += duties[i].steps, own_busy += duties[i].steps > 0;
    }
    running_sum_in_block(own_steps, steps);
    running_sum_in_block(own_busy, busy);
    const float mean = fmaxf(float(steps) / max(busy, 1u), kFewestSteps);

    uint32_t jobs = 0;
    for (int first = 0; first < tiles; first += blockDim.x) {
      const int i = first + threadIdx.x;
      Duty& duty = duties[sweep.tile_in_order(min(i, tiles - 1))];
      if (i < tiles) {
        const bool blocks_others = sweep.roster.spacing > 0 && i + 1 < tiles &&
                                   (starts_late(&duty, tiles - 1 - i) || is_slow_leader(&duty));
        duty.steps_per_part = part_of(duty, blocks_others, mean, sweep.roster.most_steps);
      }
      const uint32_t end = running_sum_in_block(i < tiles ? duty.parts() : 0u, jobs);
      if (i < tiles) duty.end_job = end;
    }
    if (threadIdx.x > 0) return;
    Census& census = *sweep.roster.census;
    atomicMax(&census.most_jobs, jobs);
    atomicAdd(&census.steps, steps);
    atomicAdd(&census.busy_tiles, busy);
  }

 private:
  static constexpr float kFewestSteps = 8;
  // In times the mean: a duty that is cut, and its parts.
  static constexpr float kLong = 4, kPart = 2;

  // Steps go from the last rows to the first. So leading keys, which every row sees, would keep the
  // tiles after them waiting for dq's turn.
  static FMHA_DEVICE bool starts_late(const Duty* own, int later_tiles) {
    bool is_late = false;
#pragma unroll 4
    for (int i = 1; i <= min(later_tiles, 16); ++i) {
      const Duty& later = own[i];
      is_late |= later.steps > 0 && later.begin() >= own->begin() &&
                 2 * own->steps > 3 * later.steps &&
                 own->end > later.end + max(later.steps / 2, 16u);
    }
    return is_late;
  }

  // A tile on the border of two documents is broken in every step, and would set the pace of all
  // the second one's tiles.
  static FMHA_DEVICE bool is_slow_leader(const Duty* own) {
    const auto is_slow = [](const Duty& duty) { return 2 * duty.broken_steps > duty.steps; };
    return own->steps >= kLong * kFewestSteps && is_slow(own[0]) && !is_slow(own[1]);
  }

  // Short parts keep others waiting less, but wait longer for each other's dk and dv.
  static FMHA_DEVICE uint32_t part_of(const Duty& duty, bool blocks_others, float mean,
                                      uint32_t most_steps) {
    if (!blocks_others && duty.steps <= fminf(kLong * mean, most_steps)) return 0;
    const float steps =
        blocks_others ? fmaxf(1.5f * sqrtf(duty.steps), kFewestSteps) : kPart * mean;
    return fminf(steps * (duty.end - duty.begin()) / duty.steps, most_steps);
  }
};

}  // namespace fmha::cuda::gradients
