// One block decides how often each sequence is split, and lists the jobs, the longest first.
// Nothing is summed in a free order, so the same lengths always give the same splits.
#pragma once

#include "device/masking.cuh"
#include "device/overlap.cuh"
#include "schedule/params.hpp"

namespace fmha::cuda::schedule {

class Planner {
  // For each kind, one warp weighs each way to split, and later lists each class of job size.
  static constexpr int kWays = kPlannerWarps / kKinds, kSizeClasses = kWays - 1;

  struct Way {
    float splits_per_key, longest_job, time;
  };
  struct Tally {
    uint32_t entries, jobs;
  };

  struct Shared {
    Demand demands[kSequencesInShared];
    Way ways[kKinds][kWays];
    Tally tallies[kPlannerWarps];
  };

 public:
  static constexpr int kSharedBytes = 0;

  static FMHA_DEVICE void run(const Params& params) {
    __shared__ Shared shared;
    await_previous_kernel();
    admit_next_kernel();
    Planner planner(params, shared);
    for (int i = threadIdx.x; i < planner.count_; i += blockDim.x) {
      planner.demands_[i] = planner.demand_of(i);
    }
    __syncthreads();
    shared.ways[kind()][rank()] = planner.weigh(kind(), rank());
    __syncthreads();
    planner.for_few_ = planner.quickest(kFewRows), planner.for_many_ = planner.quickest(kManyRows);
    shared.tallies[warp()] = planner.list<false>({});
    __syncthreads();
    planner.finish_queue();
  }

 private:
  FMHA_DEVICE Planner(const Params& params, Shared& shared)
      : params_(params),
        shared_(shared),
        demands_(params.demands ? params.demands : shared.demands),
        count_(params.problem.sequences),
        heads_(params.problem.q.shape[1]) {}

  static FMHA_DEVICE int warp() { return threadIdx.x / 32; }
  static FMHA_DEVICE int kind() { return warp() / kWays; }
  static FMHA_DEVICE int rank() { return warp() % kWays; }
  static FMHA_DEVICE bool lists_joins() { return warp() == kSizeClasses; }

  template <class Join>
  static FMHA_DEVICE float across_warp(float x, Join join) {
#pragma unroll
    for (int step = 1; step < 32; step *= 2) x = join(x, __shfl_xor_sync(kAllLanes, x, step));
    return x;
  }
  static FMHA_DEVICE float total(float x) {
    return across_warp(x, [](float a, float b) { return a + b; });
  }

  // Sequences that overlap, as bad starts make them, could have more jobs than can be counted.
  static FMHA_DEVICE uint32_t add_saturating(uint32_t a, uint32_t b) {
    return min(a + b, uint32_t{INT32_MAX});
  }

  // Adds each lane's `x` to `sum`, and returns what came before this lane's.
  static FMHA_DEVICE uint32_t take_range(uint32_t& sum, uint32_t x) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const uint32_t before = __shfl_up_sync(kAllLanes, x, distance);
      if (lane() >= distance) x = add_saturating(x, before);
    }
    const uint32_t before = __shfl_up_sync(kAllLanes, x, 1);
    const uint32_t first = add_saturating(sum, lane() ? before : 0);
    sum = add_saturating(sum, __shfl_sync(kAllLanes, x, 31));
    return first;
  }

  FMHA_DEVICE Demand demand_of(int sequence) const {
    const Problem& p = params_.problem;
    const int length = query_span(p, sequence).length, kv_len = key_span(p, sequence).length;
    const int kind = length <= params_.longest_of_few ? kFewRows : kManyRows;
    const Crew& crew = params_.crews[kind];
    const int span = min(length, max(crew.tile_rows / crew.group, 1));
    const int first = diagonal_of(p, sequence, length, kv_len) + (length - span) / 2;
    const Keys keys = keys_seen_by_any(p, first, first + span - 1, kv_len);
    const int tiles = (length * crew.group + crew.tile_rows - 1) / crew.tile_rows;
    return {kind, length, tiles * (heads_ / crew.group), keys.count(), 0};
  }

  FMHA_DEVICE int splits_of(const Demand& demand, float splits_per_key) const {
    const Crew& crew = params_.crews[demand.kind];
    const float wanted = params_.is_invariant
                             ? invariant_splits(crew, max(demand.length, 1), demand.keys)
                             : fminf(demand.keys * splits_per_key, crew.most_splits);
    return max(int(fminf(wanted, __fdividef(demand.keys + 1, crew.least_keys))), 1);
  }

  template <class Body>
  FMHA_DEVICE void for_demands(int kind, Body body) const {
#pragma unroll 1
    for (int i = lane(); i < count_; i += 32) {
      const Demand demand = demands_[i];
      if (demand.kind == kind && demand.tiles > 0) body(demand);
    }
  }

  // Way 0 splits nothing. The others cut the keys into about so many jobs for each worker.
  FMHA_DEVICE Way weigh(int kind, int number) const {
    const Crew& crew = params_.crews[kind];
    const float waves = number <= 4 ? number : number == 5 ? 6 : 4 * (number - 4);
    float keys = 0;
    for_demands(kind, [&](const Demand& demand) { keys += float(demand.tiles) * demand.keys; });
    const float splits_per_key = 1.0001f * waves * crew.workers / fmaxf(total(keys), 1);

    const auto for_jobs = [&](auto body) {
      for_demands(kind, [&](const Demand& demand) {
        const int splits = splits_of(demand, splits_per_key);
        body(float(demand.tiles) * splits, job_time(demand, splits),
             splits > 1 ? float(demand.length) * heads_ * splits : 0);
      });
    };
    float longest = 0, work = 0, partials = 0, long_jobs = 0, long_work = 0;
    for_jobs([&](float jobs, float time, float rows) {
      longest = fmaxf(longest, time), work += jobs * time, partials += rows;
    });
    longest = across_warp(longest, [](float a, float b) { return fmaxf(a, b); });
    for_jobs([&](float jobs, float time, float) {
      if (time > 0.75f * longest) long_jobs += jobs, long_work += jobs * time;
    });
    work = total(work), partials = total(partials);
    if (number > 0 && partials > crew.most_partials) return {0, 0, kInfinity};

    // The longest jobs end in waves. Shorter ones fill the gaps, but not exactly.
    const float in_waves = ceilf(total(long_jobs) / crew.workers) * longest;
    const float unevenness = longest / 8 * (1 - total(long_work) / fmaxf(work, 1));
    const float joining = partials > 0 ? crew.overhead_keys : 0;
    return {splits_per_key, longest, fmaxf(in_waves, work / crew.workers) + unevenness + joining};
  }

  FMHA_DEVICE float job_time(const Demand& demand, int splits) const {
    return __fdividef(demand.keys, splits) +
           params_.crews[demand.kind].overhead_keys * (splits > 1 ? 2 : 1);
  }

  FMHA_DEVICE Way quickest(int kind) const {
    Way best = shared_.ways[kind][0];
#pragma unroll
    for (const Way way : shared_.ways[kind]) {
      if (way.time < best.time) best = way;
    }
    return best;
  }

  // A sequence's jobs in this warp's part of a queue.
  FMHA_DEVICE uint32_t own_jobs(const Demand& demand, int splits, const Way& way) const {
    if (lists_joins()) {
      const int blocks = split_kv::combine_blocks(demand.length * heads_, splits);
      return splits > 1 ? blocks * split_kv::combine_slices(params_.problem) : 0;
    }
    const float halvings = __log2f(way.longest_job / job_time(demand, splits));
    const int size_class = min(max(int(2 * halvings), 0), kSizeClasses - 1);
    return demand.kind == kind() && size_class == rank() ? demand.tiles * splits : 0;
  }

  // First only counts, and gives the split sequences their memory. Then writes the entries.
  template <bool kWrites>
  FMHA_DEVICE Tally list(Tally tally, Entry* entries = nullptr) const {
    uint32_t partials = 0;
#pragma unroll 1
    for (int sequence = lane(); sequence - lane() < count_; sequence += 32) {
      Demand demand{};
      if (sequence < count_) {
        const Demand& stored = demands_[sequence];
        demand = {stored.kind, stored.length, stored.tiles, stored.keys,
                  kWrites ? stored.first_partial : 0};
      }
      const Way way = demand.kind == kFewRows ? for_few_ : for_many_;
      const int splits = splits_of(demand, way.splits_per_key);
      const uint32_t jobs = own_jobs(demand, splits, way);
      const uint32_t listed = __ballot_sync(kAllLanes, jobs > 0);
      if (!listed) continue;
      const int first_job = take_range(tally.jobs, jobs);
      if (kWrites && jobs > 0) {
        entries[tally.entries + __popc(listed & (1u << lane()) - 1)] = {first_job, sequence, splits,
                                                                        demand.first_partial};
      }
      tally.entries += __popc(listed);
      if (!kWrites && lists_joins()) {
        const int first = take_range(partials, jobs > 0 ? demand.length * heads_ * splits : 0);
        if (jobs > 0) demands_[sequence].first_partial = first;
      }
    }
    return tally;
  }

  FMHA_DEVICE void finish_queue() const {
    if (rank() == kSizeClasses && !lists_joins()) return;
    Tally tally{};
    for (int earlier = kind() * kWays; earlier < warp() && !lists_joins(); ++earlier) {
      tally.entries += shared_.tallies[earlier].entries;
      tally.jobs = add_saturating(tally.jobs, shared_.tallies[earlier].jobs);
    }
    const Queue& queue = params_.queues[lists_joins() ? kJoins : kind()];
    if (shared_.tallies[warp()].entries > 0) tally = list<true>(tally, queue.entries);
    if (rank() >= kSizeClasses - 1 && lane() == 0) {
      *queue.counts = {int(tally.entries), int(tally.jobs), 0};
    }
  }

  const Params& params_;
  Shared& shared_;
  Demand* const demands_;
  const int count_, heads_;
  Way for_few_, for_many_;
};

}  // namespace fmha::cuda::schedule
