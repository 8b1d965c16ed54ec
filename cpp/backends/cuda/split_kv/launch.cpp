#include "split_kv/launch.hpp"

#include <algorithm>

#include "host/operands.hpp"
#include "sparse/launch.hpp"

namespace fmha::cuda::split_kv {
namespace {

enum Functions { kAttend, kCombine, kSurvey };

constexpr int64_t kCacheBytes = 20 << 20;     // of keys and values that one section may keep in L2
constexpr int64_t kPrefetchBytes = 12 << 20;  // what the memory delivers between two kernels
constexpr int64_t kKeysWorthSplitting = 512;
constexpr int64_t kKeysOfCluster = 2048;  // beyond which more splits are worth a second launch
constexpr int64_t kMostSplits = 256;
// Blocks for each multiprocessor: enough to reach the memory's speed, and to even out lengths.
constexpr int64_t kBlocksToFill = 2, kBlocksToBalance = 48;
constexpr int64_t kKeysToBalance = 1024;  // in a split, so that its start and end cost little
constexpr float kSlowStep = 2000;         // from which arithmetic is the limit, and not memory
// So that the sm80 library, which Hopper must compile from PTX, is used only where it is faster.
constexpr float kCompiledByDriver = 1.1;

struct Splitting {
  int64_t splits, least_keys;
  bool in_cluster = false;
};

int64_t group_of(const fmha_attention& a) { return a.q.shape[1] / a.k.shape[1]; }
bool reads_keys_once(const Outline& o, int tile_rows) { return o.length * o.group() <= tile_rows; }

int64_t key_bytes(const fmha_attention& a) {
  return (a.k.shape[3] + a.v.shape[3]) * element_size(a.k.dtype);
}

int64_t tiles_of(const Partition& partition) {
  return int64_t{partition.streams} * partition.tiles_per_stream;
}

void choose_tiles(const fmha_attention& p, Partition& partition) {
  const int64_t group = partition.group.value, rows = partition.tile_rows;
  const int64_t per_sequence = ceil_div(p.max_q_len * group, rows);
  const int64_t concatenated = p.q.shape[2] * group / rows + p.sequences;
  partition.concatenated = present(p.seqstart_q) && concatenated < per_sequence * p.sequences;
  partition.streams = partition.groups.value * (partition.concatenated ? 1 : p.sequences);
  partition.tiles_per_stream = partition.concatenated ? concatenated : per_sequence;
  partition.partial_rows = std::min(rows, p.max_q_len * group);
}

void choose_sections(const fmha_attention& p, const Outline& o, Partition& partition) {
  if (tiles_of(partition) == 0) return;
  const int64_t bytes = p.max_kv_len * key_bytes(p);
  const int64_t streams = partition.streams;
  const int64_t width = partition.joins_in_cluster ? 1
                        : reads_keys_once(o, partition.tile_rows)
                            ? streams
                            : clamp_to(kCacheBytes / (bytes + 1), 1, streams);
  partition.section_streams = Divisor::of(width);
  partition.last_section_streams = Divisor::of((streams - 1) % width + 1);
  partition.section_blocks =
      Divisor::of(width * partition.tiles_per_stream * partition.splits.value);
}

// Of multiprocessors, each of which takes one job at a time. A cluster must lie within one part of
// the card, which leaves about a tenth over.
int teams_of(const Outline& o, const Pace& pace) {
  if (pace.blocks_per_job == 1) return o.multiprocessors;
  return std::max(o.multiprocessors * 10 / 11 / pace.blocks_per_job, 1);
}

// Few tiles are split to fill the card. Tiles that read their keys once are also split when they
// would end at different times: those of uneven sequences, or of a last, nearly empty wave.
Splitting choose_splits(const fmha_kernel* kernel, const Outline& o, const Load& load,
                        const Pace& pace) {
  if (o.features & FMHA_BATCH_INVARIANT) return {1, kernel->tile[1]};
  const int64_t keys = std::min(o.most_keys, o.window_left + o.window_right + o.longest);
  const int64_t tiles = load.jobs, resident = pace.jobs_at_once, tile_keys = kernel->tile[1];
  const int64_t multiprocessors = teams_of(o, pace);
  const bool reads_once = reads_keys_once(o, kernel->tile[0]);
  if (pace.joins_in_cluster && keys > 2 * tile_keys && keys <= kKeysOfCluster &&
      2 * tiles <= multiprocessors) {
    const int64_t splits = std::min(ceil_div(keys, tile_keys), multiprocessors / tiles);
    return {std::min<int64_t>(splits, kLargestCluster), tile_keys, true};
  }

  Splitting chosen{1, tile_keys};
  if (!reads_once || pace.lone_step > kSlowStep) {
    chosen.splits = quickest_division(load, pace, multiprocessors).splits;
  } else if (keys > kKeysWorthSplitting) {
    chosen.least_keys = std::max<int64_t>(128, 4 * load.rows);
    chosen.splits = std::min(std::min(resident, kBlocksToFill) * multiprocessors / tiles,
                             keys / chosen.least_keys);
  }
  if (reads_once && keys >= 2 * kKeysToBalance) {
    const int64_t wave = multiprocessors * resident;
    const bool straggles = tiles > wave && (tiles - 1) % wave < multiprocessors / 2;
    const int64_t balancing =
        std::min(kBlocksToBalance * multiprocessors / tiles, keys / kKeysToBalance);
    if ((o.keys_differ || straggles) && balancing > chosen.splits)
      chosen = {balancing, kKeysToBalance};
  }
  return {clamp_to(chosen.splits, 1, kMostSplits), chosen.least_keys};
}

// Dropout draws for neighbouring rows of one head.
int64_t interleaved_heads(const Outline& o) { return o.features & FMHA_DROPOUT ? 1 : o.group(); }

Partition divide(const fmha_kernel* kernel, const fmha_attention& a, const Outline& o,
                 PaceOf pace_of) {
  const int64_t group = interleaved_heads(o);
  Partition partition{};
  describe_heads(a, group, partition);
  partition.tile_rows = kernel->tile[0];
  partition.tile_keys = kernel->tile[1];
  choose_tiles(a, partition);

  Load load = load_of(o, group, kernel->tile[0], kernel->tile[1]);
  load.jobs = std::max<float>(load.jobs, tiles_of(partition));
  const Pace pace = pace_of(kernel, o, load.rows);
  const Splitting splitting =
      tiles_of(partition) ? choose_splits(kernel, o, load, pace) : Splitting{1, 1};
  partition.blocks_per_job = pace.blocks_per_job;
  partition.splits = Divisor::of(splitting.splits);
  partition.joins_in_cluster = splitting.in_cluster;
  partition.least_keys_per_split = splitting.least_keys;
  choose_sections(a, o, partition);
  return partition;
}

}  // namespace

int32_t accept_counts(const fmha_attention& a, fmha_message* why, int blocks) {
  const double rows = double(a.q.shape[0]) * a.q.shape[1] * a.q.shape[2];
  const double count = rows + double(a.sequences) * a.q.shape[1];
  const double most = 2e9 / blocks;
  if (count <= most) return 1;
  return FMHA_DECLINE(why, "the rows and heads of all sequences number %.3g, more than %.3g", count,
                      most);
}

float estimate(const fmha_kernel* kernel, const Outline& o, PaceOf pace_of) {
  const Load load = load_of(o, interleaved_heads(o), kernel->tile[0], kernel->tile[1]);
  const Pace pace = pace_of(kernel, o, load.rows);
  const int splits = choose_splits(kernel, o, load, pace).splits;
  return time_of(load, pace, teams_of(o, pace), splits) *
         (is_for_hopper(kernel) ? 1 : kCompiledByDriver);
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem& problem, PaceOf pace_of,
                   fmha_call* call, fmha_message* error) {
  Function& attend = function_for(problem.attention, kernel, kAttend);
  const int64_t multiprocessors = call->device->multiprocessors;
  Params params;
  auto& [p, partition] = params;
  if (!stage(problem, call, p)) return FMHA_OUT_OF_MEMORY;

  partition = divide(kernel, p, Outline(problem, call->device), pace_of);
  const sparse::Tiles shape{partition.tile_rows, partition.tile_keys, int(partition.group.value)};
  FMHA_TRY(sparse::survey(kernel, kSurvey, p, shape, p.max_q_len, partition.chart, call, error));
  partition.reads_lengths = has_index_arrays(problem.attention) || p.is_sparse;
  partition.trims_keys = has_padding_mask(p) && !(problem.features & FMHA_BATCH_INVARIANT);
  const int64_t tiles = tiles_of(partition), splits = partition.splits.value;
  partition.fills_card = tiles * splits > (attend.resident_blocks - 1) * multiprocessors;
  if (!partition.trims_keys) {
    partition.keys_to_prefetch =
        std::min<int64_t>(kPrefetchBytes / (tiles * splits * key_bytes(p) + 1), 1024);
  }
  const uint32_t cluster = partition.joins_in_cluster ? splits : partition.blocks_per_job;
  const bool combines = splits > 1 && !partition.joins_in_cluster;
  if (combines && !prepare_to_combine(params, call)) return FMHA_OUT_OF_MEMORY;
  if (p.may_have_padding(Tokens::kQueries)) {
    partition.padding_blocks =
        round_up(std::min(multiprocessors, ceil_div(p.q.shape[0] * p.q.shape[2], 16)), cluster);
  }

  const Grid grid{
      .blocks = {uint32_t(partition.padding_blocks + tiles * splits * partition.blocks_per_job), 1,
                 1},
      .cluster = cluster,
      .overlaps_previous = is_for_hopper(kernel)};
  FMHA_TRY(enqueue(attend, grid, &params, call, error));
  return combines ? combine(kernel, params, call, error) : FMHA_OK;
}

bool can_balance(const Outline& o) {
  const int64_t keys = std::min(o.most_keys, o.window_left + o.window_right + o.longest);
  const int64_t pieces = keys / kKeysToBalance;
  return pieces < 2 || o.sequences * o.kv_heads * pieces <= kBlocksToBalance * o.multiprocessors;
}

void describe_heads(const fmha_attention& a, int group, Partition& partition) {
  partition.group = Divisor::of(group);
  partition.groups = Divisor::of(a.q.shape[1] / group);
  partition.groups_per_kv_head = Divisor::of(group_of(a) / group);
}

Partition by_heads(const fmha_attention& a, int splits) {
  Partition partition{};
  partition.tile_rows = partition.partial_rows = a.max_q_len;
  partition.tile_keys = partition.tiles_per_stream = partition.least_keys_per_split = 1;
  partition.streams = a.sequences * a.q.shape[1];
  partition.splits = Divisor::of(splits);
  describe_heads(a, 1, partition);
  partition.has_every_split = true;
  return partition;
}

bool prepare_to_combine(Params& params, fmha_call* call) {
  auto& [p, partition] = params;
  partition.combine_team = combine_team(partition.splits.value);
  const int64_t real = element_size(sum_dtype(p.q.dtype));
  const int64_t count = tiles_of(partition) * partition.partial_rows * partition.splits.value;
  const int64_t softmax_bytes = round_up(count * 2 * real, 256);
  void* memory = call->scratch(call, softmax_bytes + count * p.out.shape[3] * real);
  if (!memory) return false;
  partition.partial_softmax = memory;
  partition.partial_out = static_cast<char*>(memory) + softmax_bytes;
  return true;
}

fmha_status combine(const fmha_kernel* kernel, const Params& params, fmha_call* call,
                    fmha_message* error) {
  const auto& [p, partition] = params;
  const int warps = partition.partial_rows * partition.combine_team;
  const Grid grid{.blocks = {uint32_t(tiles_of(partition)),
                             uint32_t(ceil_div(warps, kCombineWarps)), uint32_t(combine_slices(p))},
                  .threads = 32u * std::min(warps, kCombineWarps),
                  .overlaps_previous = is_for_hopper(kernel)};
  return enqueue(function_of(kernel, kCombine), grid, &params, call, error);
}

}  // namespace fmha::cuda::split_kv
