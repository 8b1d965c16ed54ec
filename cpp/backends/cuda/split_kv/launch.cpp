#include "split_kv/launch.hpp"

#include <algorithm>
#include <bit>

#include "host/operands.hpp"
#include "split_kv/partition.hpp"

namespace fmha::cuda::split_kv {
namespace {

enum Functions { kAttend, kCombine };

constexpr int64_t kCacheBytes = 20 << 20;     // of keys and values that one section may keep in L2
constexpr int64_t kPrefetchBytes = 12 << 20;  // what the memory delivers between two kernels
constexpr int64_t kKeysWorthSplitting = 512;
constexpr int64_t kMostSplits = 256;
// Blocks for each multiprocessor: enough to reach the memory's speed, and to even out lengths.
constexpr int64_t kBlocksToFill = 2, kBlocksToBalance = 48;
constexpr int64_t kKeysToBalance = 1024;  // in a split, so that its start and end cost little

int64_t group_of(const fmha_attention& a) { return a.q.shape[1] / a.k.shape[1]; }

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

void choose_sections(const fmha_attention& p, Partition& partition) {
  if (tiles_of(partition) == 0) return;
  const int64_t bytes = p.max_kv_len * key_bytes(p);
  const bool rereads_keys = typical_rows(p) > partition.tile_rows;
  const int64_t streams = partition.streams;
  const int64_t width = rereads_keys ? clamp_to(kCacheBytes / (bytes + 1), 1, streams) : streams;
  partition.section_streams = Divisor::of(width);
  partition.last_section_streams = Divisor::of((streams - 1) % width + 1);
  partition.section_blocks =
      Divisor::of(width * partition.tiles_per_stream * partition.splits.value);
}

// Few tiles are split to fill the card. Tiles that read their keys once are also split when they
// would end at different times: those of uneven sequences, or of a last, nearly empty wave.
void choose_splits(const fmha_attention& p, int64_t multiprocessors, int64_t resident,
                   Partition& partition) {
  partition.splits = Divisor::of(1);
  partition.least_keys_per_split = 1;
  const int64_t tiles = tiles_of(partition);
  const int64_t keys = std::min(p.max_kv_len, p.window_left + p.window_right + p.max_q_len);
  if (tiles == 0 || keys <= kKeysWorthSplitting) return;

  int64_t splits = std::min(resident, kBlocksToFill) * multiprocessors / tiles;
  int64_t least_keys = std::max(128, 4 * partition.partial_rows);
  const int64_t wave = multiprocessors * resident;
  const bool uneven =
      p.sequences > 1 && (present(p.kv_eff_lens) || present(p.seqstart_k) || present(p.q_offset));
  const bool straggles = tiles > wave && (tiles - 1) % wave < multiprocessors / 2;
  if (typical_rows(p) <= partition.tile_rows && (uneven || straggles)) {
    const int64_t balancing =
        std::min(kBlocksToBalance * multiprocessors / tiles, keys / kKeysToBalance);
    if (balancing > splits) {
      splits = balancing;
      least_keys = kKeysToBalance;
    }
  }
  partition.splits = Divisor::of(clamp_to(std::min(splits, keys / least_keys), 1, kMostSplits));
  partition.least_keys_per_split = least_keys;
}

Partition divide(const fmha_kernel* kernel, const fmha_problem& problem,
                 const fmha_device_info* device) {
  const fmha_attention& a = problem.attention;
  Partition partition{};
  // Dropout draws for neighbouring rows of one head.
  const int64_t group = problem.features & FMHA_DROPOUT ? 1 : group_of(a);
  partition.group = Divisor::of(group);
  partition.groups = Divisor::of(a.q.shape[1] / group);
  partition.groups_per_kv_head = Divisor::of(group_of(a) / group);
  partition.tile_rows = kernel->tile[0];
  partition.tile_keys = kernel->tile[1];
  choose_tiles(a, partition);
  choose_splits(a, device->multiprocessors, function_of(kernel, kAttend).resident_blocks,
                partition);
  return partition;
}

bool prepare_to_combine(const Problem& p, fmha_call* call, Partition& partition) {
  const uint32_t batches = ceil_div(partition.splits.value, kCombineBatch);
  partition.combine_team = std::min<int>(std::bit_ceil(batches), kCombineWarps);
  const int64_t real = element_size(sum_dtype(p.q.dtype));
  const int64_t count = tiles_of(partition) * partition.partial_rows * partition.splits.value;
  const int64_t softmax_bytes = round_up(count * 2 * real, 256);
  void* memory = call->scratch(call, softmax_bytes + count * p.out.shape[3] * real);
  if (!memory) return false;
  partition.partial_softmax = memory;
  partition.partial_out = static_cast<char*>(memory) + softmax_bytes;
  return true;
}

Grid combining_grid(const Params& params) {
  const auto& [p, partition] = params;
  const int warps = partition.partial_rows * partition.combine_team;
  return {.blocks = {uint32_t(tiles_of(partition)), uint32_t(ceil_div(warps, kCombineWarps)),
                     uint32_t(ceil_div(p.out.shape[3], kCombineChannels))},
          .threads = 32u * std::min(warps, kCombineWarps)};
}

}  // namespace

int64_t typical_rows(const fmha_attention& a) {
  int64_t length = a.max_q_len;
  if (present(a.seqstart_q) && a.seqstart_q.on_gpu && a.sequences > 0) {
    length = std::min(length, ceil_div(a.q.shape[2], a.sequences));
  }
  return length * group_of(a);
}

int32_t accept_counts(const fmha_attention& a, fmha_message* why) {
  const double rows = double(a.q.shape[0]) * a.q.shape[1] * a.q.shape[2];
  const double count = rows + double(a.sequences) * a.q.shape[1];
  if (count <= 2e9) return 1;
  return FMHA_DECLINE(why, "the rows and heads of all sequences number %.3g, more than 2e9", count);
}

bool overfills(const fmha_kernel* kernel, const fmha_problem& problem,
               const fmha_device_info* device) {
  const Partition partition = divide(kernel, problem, device);
  return tiles_of(partition) * partition.splits.value > kBlocksToFill * device->multiprocessors;
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                   fmha_message* error) {
  Function& attend = function_of(kernel, kAttend);
  const int64_t multiprocessors = call->device->multiprocessors;
  Params params;
  auto& [p, partition] = params;
  if (!stage(*problem, call, p)) return FMHA_OUT_OF_MEMORY;

  partition = divide(kernel, *problem, call->device);
  choose_sections(p, partition);
  partition.page_size = Divisor::of(clamp_to(p.k.shape[2], 1, INT32_MAX));
  partition.reads_lengths = has_index_arrays(problem->attention);
  const int64_t tiles = tiles_of(partition), splits = partition.splits.value;
  partition.fills_card = tiles * splits > (attend.resident_blocks - 1) * multiprocessors;
  partition.keys_to_prefetch =
      std::min<int64_t>(kPrefetchBytes / (tiles * splits * key_bytes(p) + 1), 1024);
  if (splits > 1 && !prepare_to_combine(p, call, partition)) return FMHA_OUT_OF_MEMORY;
  if (p.may_have_padding(Tokens::kQueries)) {
    partition.padding_blocks = std::min(multiprocessors, ceil_div(p.q.shape[0] * p.q.shape[2], 16));
  }

  const Grid grid{.blocks = {uint32_t(partition.padding_blocks + tiles * splits), 1, 1},
                  .overlaps_previous = is_for_hopper(kernel)};
  FMHA_TRY(enqueue(attend, grid, &params, call, error));
  if (splits == 1) return FMHA_OK;

  Grid combining = combining_grid(params);
  combining.overlaps_previous = grid.overlaps_previous;
  return enqueue(function_of(kernel, kCombine), combining, &params, call, error);
}

}  // namespace fmha::cuda::split_kv
