// One block decides how often each sequence is split, and lists the jobs, the longest first.
// Atomics only give out places, so the same lengths always give the same splits.
#pragma once

#include "device/masking.cuh"
#include "device/overlap.cuh"
#include "schedule/params.hpp"

namespace fmha::cuda::schedule {

class Planner {
  // For each kind, one warp weighs each way to split.
  static constexpr int kWays = kPlannerWarps / kKinds, kSizeClasses = 8;

  // Times are in keys.
  struct alignas(16) Way {
    float splits_per_key, longest_job, work, time;
  };

  struct Shared {
    Demand demands[kSequencesInShared];
    Way ways[kKinds][kWays];
    uint32_t slots[kQueues][kSizeClasses], partials;
  };

 public:
  static constexpr int kSharedBytes = 0;

  static FMHA_DEVICE void run(const Params& params) {
    __shared__ Shared shared;
    if (threadIdx.x < kQueues * kSizeClasses) shared.slots[0][threadIdx.x] = shared.partials = 0;
    if (params.reads_lengths || params.demands) await_previous_kernel(), admit_next_kernel();
    // Each call is compiled for its own kind of memory.
    params.demands ? Planner(params, shared, params.demands).plan()
                   : Planner(params, shared, shared.demands).plan();
  }

 private:
  FMHA_DEVICE Planner(const Params& params, Shared& shared, Demand* demands)
      : params_(params),
        shared_(shared),
        demands_(demands),
        count_(params.problem.sequences),
        heads_(params.problem.q.shape[1]) {}

  FMHA_DEVICE void plan() const {
    const auto for_own_sequences = [&](auto body) {
#pragma unroll 1
      for (int sequence = threadIdx.x; sequence < count_; sequence += 32 * kPlannerWarps) {
        body(sequence, demands_[sequence]);
      }
    };
    for_own_sequences([&](int sequence, Demand& demand) { demand = demand_of(sequence); });
    __syncthreads();
    const int kind = threadIdx.x / 32 / kWays, number = threadIdx.x / 32 % kWays;
    shared_.ways[kind][number] = weigh(kind, number);
    __syncthreads();
    const Way few = quickest(kFewRows), many = quickest(kManyRows);
    for_own_sequences([&](int, Demand& demand) { claim(demand, demand.kind ? many : few); });
    __syncthreads();
    await_previous_kernel();
    admit_next_kernel();
    for_own_sequences([&](int sequence, const Demand& demand) { list(sequence, demand); });
    if (const int name = blockDim.x - 1 - threadIdx.x; name < kQueues) {
      const Queue& queue = params_.queues[name];
      *queue.counts = {min(slots_before(name, kSizeClasses), queue.capacity), blocks_for(many, few),
                       0};
    }
  }

  FMHA_DEVICE Demand demand_of(int sequence) const {
    const Problem& p = params_.problem;
    const int length = query_span(p, sequence).length, kv_len = key_span(p, sequence).length;
    const int kind = length <= params_.longest_of_few ? kFewRows : kManyRows;
    const Crew& crew = params_.crews[kind];
    const int span = min(length, crew.tile_tokens);
    const int first = diagonal_of(p, sequence, length, kv_len) + (length - span) / 2;
    const int keys = length ? keys_seen_by_any(p, first, first + span - 1, kv_len).count() : 0;
    const int most = params_.is_invariant ? invariant_splits(crew, length, keys)
                                          : min(keys >> crew.least_keys_log2, crew.most_splits);
    return {.tiles = crew.rows_of_tile.quotient(length * crew.group + crew.tile_rows - 1),
            .keys = float(keys),
            .length = length,
            .splits = uint16_t(max(most, 1)),
            .kind = uint8_t(kind)};
  }

  FMHA_DEVICE float splits_of(const Demand& demand, float splits_per_key) const {
    const float wanted = params_.is_invariant ? kInfinity : floorf(demand.keys * splits_per_key);
    return fmaxf(fminf(wanted, demand.splits), 1);
  }

  static FMHA_DEVICE float job_time(const Demand& demand, float splits, float overhead) {
    return demand.keys * fast_reciprocal(splits) + (splits > 1 ? 2 * overhead : overhead);
  }

  static FMHA_DEVICE float total(float x) {
#pragma unroll
    for (int step = 1; step < 32; step *= 2) x += __shfl_xor_sync(kAllLanes, x, step);
    return x;
  }

  // Way 0 splits nothing. The others cut the keys into about so many jobs for each worker.
  FMHA_DEVICE Way weigh(int kind, int number) const {
    const Crew& crew = params_.crews[kind];
    const bool may_split = crew.most_partials > 0 && !params_.is_invariant;
    if (number > 0 && !may_split) return {0, 0, 0, kInfinity};
    const auto for_demands = [&](auto body) {
#pragma unroll 2
      for (int i = lane(); i < count_; i += 32) {
        const Demand demand = demands_[i];
        body(demand, demand.kind == kind ? float(demand.tiles) : 0);
      }
    };
    const float workers = __fdividef(crew.workers, params_.queues[kind].jobs_per_slot.value);
    const float waves = number <= 4 ? number : number == 5 ? 6 : 4 * (number - 4);
    float keys = 0;
    for_demands([&](const Demand& demand, float tiles) { keys += tiles * demand.keys; });
    const float splits_per_key = __fdividef(1.0001f * waves * workers, fmaxf(total(keys), 1));

    const auto for_jobs = [&](auto body) {
      for_demands([&](const Demand& demand, float tiles) {
        const float splits = splits_of(demand, splits_per_key);
        body(tiles * splits, tiles > 0 ? job_time(demand, splits, crew.overhead_keys) : 0,
             tiles > 0 && splits > 1 ? demand.length * splits : 0);
      });
    };
    float longest = 0, work = 0, partials = 0, long_jobs = 0, long_work = 0;
    for_jobs([&](float jobs, float time, float tokens) {
      longest = fmaxf(longest, time), work += jobs * time, partials += tokens;
    });
    longest = __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(longest)));
    for_jobs([&](float jobs, float time, float) {
      if (time > 0.75f * longest) long_jobs += jobs, long_work += jobs * time;
    });
    work = total(work), partials = total(partials);
    long_jobs = total(long_jobs), long_work = total(long_work);

    // The longest jobs end in waves. Shorter ones fill the gaps, but not exactly.
    const float in_waves = ceilf(__fdividef(long_jobs, workers) - 1e-4f) * longest;
    const float unevenness = longest / 8 * (1 - __fdividef(long_work, fmaxf(work, 1)));
    work = __fdividef(work, workers);
    const float time = fmaxf(in_waves, work) + unevenness + (partials > 0 ? crew.overhead_keys : 0);
    const bool fits = number == 0 || partials * heads_ <= crew.most_partials;
    return {splits_per_key, longest, work, fits ? time : kInfinity};
  }

  FMHA_DEVICE Way quickest(int kind) const {
    const uint32_t time = __float_as_uint(shared_.ways[kind][lane() % kWays].time);
    const uint32_t best = __ballot_sync(kAllLanes, time == __reduce_min_sync(kAllLanes, time));
    return shared_.ways[kind][__ffs(best) - 1];
  }

  // Many rows are bound by arithmetic and few by memory, so they are best run side by side. The
  // former keep as many blocks as let them end first.
  FMHA_DEVICE uint32_t blocks_for(const Way& many, const Way& few) const {
    const float together = many.work + params_.time_of_few * few.work;
    const float waves = floorf(__fdividef(together, many.longest_job));
    if (!(waves >= 1 && together > 1.05f * many.work)) return UINT32_MAX;
    const float jobs = __fdividef(many.work * params_.crews[kManyRows].workers, many.longest_job);
    return fmaxf(ceilf(__fdividef(jobs, waves) - 1e-3f), 1);
  }

  FMHA_DEVICE uint32_t own_slots(const Demand& demand, bool joins) const {
    return joins ? demand.length * split_kv::combine_team(demand.splits)
                 : demand.tiles * demand.splits;
  }

  FMHA_DEVICE void claim(Demand& stored, const Way way) const {
    Demand demand = stored;
    demand.splits = splits_of(demand, way.splits_per_key);
    if (demand.splits > 1) {
      const uint32_t rows = demand.length * heads_ * demand.splits;
      demand.first_partial = atomicAdd(&shared_.partials, rows);
      // Only sequences that overlap, as bad starts make them, can run out of memory.
      if (demand.first_partial + rows > params_.most_partials) demand.splits = 1;
    }
    if (demand.splits > 1) {
      demand.join_slot = atomicAdd(&shared_.slots[kJoins][0], own_slots(demand, true));
    }
    const float time = job_time(demand, demand.splits, params_.crews[demand.kind].overhead_keys);
    const float halvings = __log2f(__fdividef(way.longest_job, time));
    demand.size_class = min(max(int(2 * halvings), 0), kSizeClasses - 1);
    demand.slot =
        atomicAdd(&shared_.slots[demand.kind][demand.size_class], own_slots(demand, false));
    stored = demand;
  }

  FMHA_DEVICE uint32_t slots_before(int name, int size_class) const {
    uint32_t slots = 0;
#pragma unroll
    for (int i = 0; i < kSizeClasses; ++i) slots += i < size_class ? shared_.slots[name][i] : 0;
    return slots;
  }

  // Sequences that overlap may also have more jobs than there is room for.
  FMHA_DEVICE void list(int sequence, const Demand demand) const {
#pragma unroll 1
    for (int joins = 0; joins <= (demand.splits > 1); ++joins) {
      const Queue& queue = params_.queues[joins ? int{kJoins} : demand.kind];
      const uint32_t first =
          joins ? demand.join_slot : slots_before(demand.kind, demand.size_class) + demand.slot;
      const Entry entry{int(first * queue.jobs_per_slot.value), sequence, demand.splits,
                        int(demand.first_partial)};
      const uint32_t count =
          min(own_slots(demand, joins), queue.capacity - min(first, queue.capacity));
#pragma unroll 4
      for (uint32_t i = 0; i < count; ++i) queue.slots[first + i] = entry;
    }
  }

  const Params& params_;
  Shared& shared_;
  Demand* const demands_;
  const int count_, heads_;
};

}  // namespace fmha::cuda::schedule
