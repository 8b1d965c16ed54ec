#include "schedule/launch.hpp"

#include <algorithm>
#include <utility>

#include "host/operands.hpp"
#include "split_kv/launch.hpp"

namespace fmha::cuda::schedule {
namespace {

constexpr int kDecodeRows = 16, kKeysInStep = 64;
// A sequence has few rows up to these. Beyond them its tiles would read the same keys too often.
constexpr int64_t kMostFewRows = 64, kMostFewTokens = 32;
constexpr int64_t kMostSplits = 256;
constexpr int64_t kMostPartialBytes = 48 << 20;  // for each kind, unless the call is invariant
constexpr int64_t kSplitJobsPerWorker = 8;
// What one sequence's splits may make of its KV heads when the call is invariant.
constexpr int64_t kInvariantStreams = 256, kFewestInvariantSplits = 4, kMostInvariantSplits = 64;
constexpr int64_t kInvariantBytesOfToken = 4 << 20;
// A multiprocessor's time for a key of few rows, were memory no limit, over that for a key of many.
constexpr float kTimeOfFew = 0.85;
constexpr int kJoinBlocksPerMultiprocessor = 4;
constexpr float kPlanningTime = 5000;

int64_t group_of(const fmha_attention& a) { return a.q.shape[1] / a.k.shape[1]; }

// For one group of heads.
int64_t most_tiles(const fmha_attention& a, const Staffing& crew, int64_t longest) {
  const int64_t each = ceil_div(longest * crew.group, crew.tile_rows);
  const int64_t packed = a.q.shape[0] * a.q.shape[2] * crew.group / crew.tile_rows + a.sequences;
  return std::min(a.sequences * each, packed);
}

// Whether the kernels that divide a problem by its typical sequence may be far off.
bool is_uneven(const Outline& o) {
  if (!o.keys_differ) return false;
  if (o.lengths_differ && o.longest * o.group() > kDecodeRows) return o.reads_cache;
  return o.reads_cache && !split_kv::can_balance(o);
}

}  // namespace

int32_t accept_counts(const fmha_attention& a, fmha_message* why) {
  const double heads = double(a.sequences) * a.q.shape[1];
  if (heads * kMostSplits <= INT32_MAX) return split_kv::accept_counts(a, why, 2);
  return FMHA_DECLINE(why, "the heads of all sequences number %.3g, more than 2^23", heads);
}

float estimate(const Outline& o, float time) {
  constexpr float kAheadOfAllOthers = 1.f / 1024;
  return (time + kPlanningTime) * (is_uneven(o) ? kAheadOfAllOthers : 1);
}

Launch::Launch(const fmha_kernel* kernel, const fmha_problem& problem, Staffing many,
               bool shares_card, fmha_call* call)
    : kernel_(kernel), a_(problem.attention), call_(call) {
  const int group = group_of(a_), multiprocessors = call->device->multiprocessors;
  params_.is_invariant = (problem.features & FMHA_BATCH_INVARIANT) != 0;
  params_.longest_of_few =
      has_function(kernel, kAttendToFew) ? clamp_to(kMostFewRows / group, 1, kMostFewTokens) : 0;
  has_many_rows_ = a_.max_q_len > params_.longest_of_few;
  const bool lengths_differ = present(a_.seqstart_q) || present(a_.q_eff_lens);
  has_few_rows_ = params_.longest_of_few > 0 && (lengths_differ || !has_many_rows_);
  params_.crews[kManyRows] = crew_of(many, has_many_rows_ ? a_.max_q_len : 0);

  Staffing few{.tile_rows = kDecodeRows,
               .group = group,
               .workers = multiprocessors,
               .overhead_keys = 64,
               .least_keys_log2 = 7};
  if (has_few_rows_) few.workers *= function_for(kFewRows).resident_blocks;
  params_.crews[kFewRows] = crew_of(few, has_few_rows_ ? longest_in(kFewRows) : 0);
  params_.time_of_few = shares_card ? kTimeOfFew * few.workers / many.workers : 0;
}

// For sequences of up to `longest` tokens.
Crew Launch::crew_of(Staffing staffing, int64_t longest) const {
  Crew crew{staffing, Divisor::of(staffing.tile_rows),
            std::max(staffing.tile_rows / staffing.group, 1), 0, 0};
  const int64_t heads = a_.q.shape[1], row_bytes = 4 * a_.out.shape[3] + 8;
  const auto rows_of = [&](int64_t tokens) {
    return std::min(a_.sequences * tokens, a_.q.shape[0] * a_.q.shape[2]) * heads;
  };
  if (params_.is_invariant) {
    crew.most_splits = std::min(
        clamp_to(kInvariantStreams / a_.k.shape[1], kFewestInvariantSplits, kMostInvariantSplits),
        kInvariantBytesOfToken / (heads * row_bytes));
    const int64_t splits = invariant_splits(crew, 1, a_.max_kv_len);
    // Both crews draw on the larger of their amounts, so each counts the other's rows too.
    if (splits > 1 && longest > 0) {
      crew.most_partials =
          std::min(rows_of(a_.max_q_len) * splits, a_.sequences * heads * 2 * crew.most_splits);
    }
    return crew;
  }
  const int64_t tile_rows = std::min<int64_t>(longest * crew.group, crew.tile_rows);
  const bool are_alike = !present(a_.seqstart_q) && !present(a_.q_eff_lens) &&
                         !present(a_.kv_eff_lens) && !present(a_.q_offset);
  const int64_t jobs = most_tiles(a_, crew, longest) * heads / crew.group;
  const bool fills_card = are_alike && jobs >= 3 * crew.workers;
  crew.most_splits =
      fills_card ? 1 : clamp_to(a_.max_kv_len >> crew.least_keys_log2, 1, kMostSplits);
  if (crew.most_splits > 1) {
    crew.most_partials =
        std::min({rows_of(longest) * crew.most_splits,
                  kSplitJobsPerWorker * crew.workers * tile_rows, kMostPartialBytes / row_bytes});
  }
  return crew;
}

int64_t Launch::longest_in(QueueName name) const {
  return name == kFewRows ? std::min<int64_t>(params_.longest_of_few, a_.max_q_len) : a_.max_q_len;
}

int64_t Launch::most_partials() const {
  const int64_t few = params_.crews[kFewRows].most_partials;
  const int64_t many = params_.crews[kManyRows].most_partials;
  return params_.is_invariant ? std::max(few, many) : few + many;
}

int64_t Launch::most_slots(QueueName name) const {
  const int64_t split_tokens = most_partials() / a_.q.shape[1];
  if (name == kJoins) return split_tokens;
  const Crew& crew = params_.crews[name];
  const int64_t tiles = most_tiles(a_, crew, longest_in(name));
  if (crew.most_partials == 0) return tiles;
  return std::min(tiles * crew.most_splits,
                  tiles + split_tokens * ceil_div(crew.group, crew.tile_rows));
}

Function& Launch::function_for(QueueName name) const {
  return cuda::function_for(a_, kernel_, name == kFewRows ? kAttendToFew : kAttendToMany);
}

fmha_status Launch::plan(const Problem& staged, fmha_message* error,
                         std::optional<sparse::Tiles> tiles_of_many) {
  for (const QueueName name : {kFewRows, kManyRows}) {
    if (!(name == kFewRows ? has_few_rows_ : has_many_rows_)) continue;
    const Crew& crew = params_.crews[name];
    const sparse::Tiles usual{crew.tile_rows, kKeysInStep, crew.group};
    const sparse::Tiles tiles = name == kManyRows ? tiles_of_many.value_or(usual) : usual;
    FMHA_TRY(sparse::survey(kernel_, kSurvey, staged, tiles, longest_in(name), charts_[name], call_,
                            error));
  }
  params_.problem = staged;
  params_.most_partials = most_partials();
  params_.reads_lengths = has_index_arrays(a_);
  const int64_t heads = a_.q.shape[1];
  int64_t slots = 0;
  for (const QueueName name : {kFewRows, kManyRows, kJoins}) {
    const int64_t jobs =
        name == kJoins ? ceil_div(heads, split_kv::kCombineWarps) * split_kv::combine_slices(a_)
                       : heads / params_.crews[name].group;
    params_.queues[name].jobs_per_slot = Divisor::of(jobs);
    slots += params_.queues[name].capacity = std::max<int64_t>(most_slots(name), 1);
  }
  const int64_t demands = a_.sequences > kSequencesInShared ? a_.sequences : 0;
  const int64_t sizes[] = {kQueues * int64_t{sizeof(Counts)}, slots * int64_t{sizeof(Entry)},
                           demands * int64_t{sizeof(Demand)}, most_partials() * 8,
                           most_partials() * 4 * a_.out.shape[3]};
  int64_t starts[std::size(sizes) + 1] = {};
  for (size_t i = 0; i < std::size(sizes); ++i) starts[i + 1] = starts[i] + round_up(sizes[i], 256);
  char* const memory = static_cast<char*>(call_->scratch(call_, starts[std::size(sizes)]));
  if (!memory) return FMHA_OUT_OF_MEMORY;

  auto* counts = reinterpret_cast<Counts*>(memory);
  auto* entries = reinterpret_cast<Entry*>(memory + starts[1]);
  for (Queue& queue : params_.queues) {
    queue.counts = counts++;
    queue.slots = std::exchange(entries, entries + queue.capacity);
  }
  params_.demands = demands ? reinterpret_cast<Demand*>(memory + starts[2]) : nullptr;
  partials_.partial_softmax = memory + starts[3];
  partials_.partial_out = memory + starts[4];
  const Grid grid{.overlaps_previous = is_for_hopper(kernel_)};
  return enqueue(function_of(kernel_, kPlan), grid, &params_, call_, error);
}

split_kv::Params Launch::params_for(QueueName name) const {
  const Crew& crew = params_.crews[name == kJoins ? kFewRows : name];
  split_kv::Params params{params_.problem, partials_};
  split_kv::Partition& partition = params.partition;
  split_kv::describe_heads(a_, crew.group, partition);
  partition.tile_rows = crew.tile_rows;
  partition.tile_keys = kKeysInStep;
  partition.trims_keys = has_padding_mask(a_) && !params_.is_invariant;
  partition.queue = params_.queues[name];
  partition.chart = charts_[name];
  partition.runs_beside_previous = name == kFewRows && has_many_rows_ && is_for_hopper(kernel_);
  return params;
}

uint32_t Launch::blocks_for(QueueName name) const {
  const Queue& queue = params_.queues[name];
  const int64_t resident = function_for(name).resident_blocks * call_->device->multiprocessors;
  return std::min(int64_t{queue.capacity} * queue.jobs_per_slot.value, resident);
}

fmha_status Launch::attend(QueueName name, fmha_message* error) const {
  const split_kv::Params params = params_for(name);
  const Grid grid{.blocks = {blocks_for(name), 1, 1}, .overlaps_previous = is_for_hopper(kernel_)};
  return enqueue(function_for(name), grid, &params, call_, error);
}

fmha_status Launch::finish(fmha_message* error) const {
  if (has_few_rows_) FMHA_TRY(attend(kFewRows, error));
  if (most_partials() == 0 && !params_.problem.may_have_padding(Tokens::kQueries)) return FMHA_OK;
  const split_kv::Params params = params_for(kJoins);
  const int64_t rows = a_.q.shape[0] * a_.q.shape[1] * a_.q.shape[2];
  const int64_t blocks =
      std::min<int64_t>(rows * split_kv::combine_slices(a_),
                        kJoinBlocksPerMultiprocessor * call_->device->multiprocessors);
  // Without an attention kernel before it, nothing would have waited for the planner.
  const bool overlaps = is_for_hopper(kernel_) && (has_few_rows_ || has_many_rows_);
  const Grid grid{.blocks = {uint32_t(blocks), 1, 1}, .overlaps_previous = overlaps};
  return enqueue(function_of(kernel_, kJoin), grid, &params, call_, error);
}

}  // namespace fmha::cuda::schedule
