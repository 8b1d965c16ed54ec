#include "gradients/division.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "device/chains.hpp"
#include "sparse/launch.hpp"

namespace fmha::cuda::gradients {
namespace {

// In steps: the start and end of a job, and passing its sums on to the next part.
constexpr double kJobCost = 2, kRelayCost = 2;
// How far a job should run behind the one before it, if dq's order is free and if it is not.
constexpr double kBehind = 1.4, kBehindInOrder = 2.6;
constexpr int64_t kMostParts = 32;  // that are made only to fill the card
constexpr int64_t kGroupParts = 4;
constexpr int64_t kMostStaggeredJobs = 1 << 30;  // so that their tickets number under 2^31

constexpr int64_t kMostTerms = 1 << 14;  // in one block's sums for dbias

// What a sweep's jobs look like, as far as the host can tell.
struct Load {
  int64_t jobs, steps;  // in the longest
  bool is_triangular;   // then the average has half as many
  double steps_behind = 0;
};

int64_t parts_to_fill(const Load& load, int64_t blocks) {
  const auto time = [&](int64_t parts) {
    const double even = double(load.jobs * parts) / blocks;
    const double waves = load.is_triangular ? std::max(1.0, even / 2 + 0.1) : std::ceil(even);
    const double relay = parts > 1 ? kRelayCost : 0;
    return waves * (ceil_div(load.steps, parts) + kJobCost + relay) + relay * parts;
  };
  int64_t best = 1;
  if (load.jobs > 4 * blocks) return best;
  for (int64_t parts = 2; parts <= std::min(kMostParts, load.steps); ++parts) {
    if (time(parts) < 0.95 * time(best)) best = parts;
  }
  return best;
}

// Large groups of heads make a triangle's jobs few and long. Whole, they were measured to lose up
// to a third of the speed, from 2.5 jobs for each block, where staggering begins, to about 10.
int64_t parts_for_groups(const Load& load, int64_t members, int64_t blocks) {
  const bool has_long_jobs = members >= kGroupParts && load.steps >= 16 * kGroupParts;
  const bool has_few_waves = 2 * load.jobs > 5 * blocks && load.jobs <= 10 * blocks;
  return load.is_triangular && has_long_jobs && has_few_waves ? kGroupParts : 1;
}

// A job must run a little behind the one whose dq it adds to. Blocks end their jobs at even
// intervals, so that is the case once enough streams take tickets in turn; more would only crowd
// the L2 cache. A triangle's jobs get ever shorter, so unless its streams are staggered, the blocks
// end theirs together and start the next in a queue. Only the last streams should end together.
void order_tickets(const Load& load, int64_t blocks, Sweep& sweep) {
  const int64_t tiles = sweep.tiles.value, streams = sweep.jobs / tiles;
  const double steps = load.steps * (load.is_triangular ? 0.5 : 1) / sweep.parts.value;
  const int64_t width = clamp_to(std::ceil(load.steps_behind * blocks / (steps + 1)), 1, streams);
  const int64_t last = load.is_triangular ? std::max(width, 5 * blocks / (2 * tiles) + 1) : width;
  sweep.early_streams = std::max<int64_t>(streams - last, 0) / width * width;
  sweep.lanes = Divisor::of(width);
  sweep.last_lanes = Divisor::of(streams - sweep.early_streams);
  const bool staggers = load.is_triangular && sweep.own.per_sequence && sweep.early_streams &&
                        sweep.jobs <= kMostStaggeredJobs;
  sweep.stagger = staggers ? tiles : 0;
  const int64_t blank_tickets = sweep.stagger * width;
  sweep.early_tickets = sweep.early_streams * tiles + blank_tickets;
  sweep.ticket_count = sweep.jobs + blank_tickets;
}

}  // namespace

Tiling tiling_of(const Problem& p, Tokens tokens, int size) {
  const int64_t per_sequence = ceil_div(p.longest(tokens), size);
  const int64_t separate = per_sequence * p.sequences;
  const int64_t concatenated = p.tensor(tokens).shape[2] / size + p.sequences;
  const bool concatenates = present(p.starts(tokens)) && concatenated < separate;
  return {.tokens = tokens,
          .shift = std::countr_zero(unsigned(size)),
          .per_sequence = int32_t(concatenates ? 0 : per_sequence),
          .count = int32_t(concatenates ? concatenated : separate)};
}

Sweep divide_sweep(const Pass& pass, const SweepShape& shape, int64_t blocks) {
  const Problem& p = pass.problem;
  const bool owns_keys = shape.own == Tokens::kKeys;
  const int64_t heads = p.tensor(shape.own).shape[1];
  const int64_t members = owns_keys ? std::max(p.heads_per_kv_head, 1) : 1;
  Sweep sweep{};
  sweep.own = tiling_of(p, shape.own, shape.own_size);
  const int64_t wholes = sweep.own.count * heads * shape.slices;
  if (wholes == 0) return sweep;

  const int64_t others = p.longest(owns_keys ? Tokens::kQueries : Tokens::kKeys);
  const int64_t band = p.window_left + p.window_right + shape.own_size + shape.step_size;
  const auto steps_in = [&](int64_t tokens) {
    return std::max<int64_t>(ceil_div(tokens, shape.step_size) * members, 1);
  };
  const bool has_diagonal = std::min(p.window_left, p.window_right) < FMHA_UNBOUNDED;
  const Load load{wholes, steps_in(std::min(others, band)),
                  has_diagonal && band >= others && 2 * p.longest(shape.own) > others,
                  pass.is_ordered ? kBehindInOrder : kBehind};
  const int64_t chain = chain_terms(p.q.dtype) / shape.step_size;
  const bool are_alike = shape.dq_channels && !p.is_sparse && !p.may_have_padding(shape.own);
  const int64_t cuts = std::max({parts_to_fill(load, blocks), ceil_div(load.steps, chain),
                                 are_alike ? parts_for_groups(load, members, blocks) : 1});
  const int64_t steps_per_part = cuts > 1 ? ceil_div(load.steps, cuts) : steps_in(others);

  sweep.step_shift = std::countr_zero(unsigned(shape.step_size));
  sweep.parts = Divisor::of(p.is_sparse ? 1 : ceil_div(steps_in(others), steps_per_part));
  sweep.slices = Divisor::of(shape.slices);
  sweep.heads = Divisor::of(heads);
  sweep.members = Divisor::of(members);
  sweep.steps_per_part = Divisor::of(steps_per_part);
  sweep.jobs = wholes * sweep.parts.value;
  sweep.tiles = Divisor::of(sweep.own.per_sequence ? sweep.own.per_sequence : sweep.own.count);
  if (!p.is_sparse) {
    order_tickets(load, blocks, sweep);
    return sweep;
  }
  sweep.roster.planes = sparse::differs_by_head(p) ? heads : 1;
  sweep.roster.streams = sweep.jobs / sweep.tiles.value;
  sweep.roster.most_steps = steps_per_part;
  sweep.roster.spacing = shape.dq_channels ? load.steps_behind * blocks : 0;
  return sweep;
}

int64_t divide_bias(BiasTile tile, int64_t blocks, BiasParams& params) {
  const Problem& p = params.pass.problem;
  const int64_t lengths[] = {p.sequences, p.q.shape[1], p.max_q_len, p.max_kv_len};
  const int sizes[] = {1, 1, tile.rows, tile.keys};
  int64_t tiles = 1, terms = 1;
  for (int axis = 0; axis < 4; ++axis) {
    const int64_t length = params.pass.dbias.shape[axis];
    const int64_t summed = length == 1 ? ceil_div(lengths[axis], sizes[axis]) : 1;
    tiles *= params.tiles[axis] = ceil_div(length, sizes[axis]);
    terms *= summed;
    params.terms[axis] = std::max<int64_t>(summed, 1);
  }
  params.parts =
      std::max(parts_to_fill({tiles, terms, false}, blocks), ceil_div(terms, kMostTerms));
  params.terms_in_all = terms;
  params.terms_per_part = ceil_div(terms, params.parts);
  return tiles;
}

}  // namespace fmha::cuda::gradients
