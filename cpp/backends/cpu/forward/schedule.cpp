#include "forward/schedule.hpp"

#include <algorithm>

#include "forward/trim.hpp"
#include "simd/isa.hpp"

namespace fmha::cpu {
namespace {

// Keys are split by the problem's shape alone, so that the bits do not depend on the threads.
constexpr int64_t kSplitTasks = 64, kMinKeysPerSplit = 384;
// Each split's rows are written out and read again, so many rows need many more keys.
constexpr int64_t kLeastKeysPerSplitRow = 4;
// Each task packs its own keys, so there are fewer where that is costly: for wide heads, whose keys
// come from further off, and for a matrix unit, which needs them turned.
constexpr int64_t kTasksPerWorker = 4, kCostlyTasksPerWorker = 2, kMostNarrowChannels = 256;
// With fewer, a last round that leaves half the workers idle is worth halving.
constexpr int64_t kFewTasksPerWorker = 16;
// Tasks this long end far apart when cores differ in speed, as those that share hardware do.
constexpr double kMultiplyAddsPerLongTask = 32e6;
// A block's keys and values should stay in the second-level cache, and a task's queries and
// accumulators in the third.
constexpr int64_t kMaxBlockElements = 64 * 1024, kMaxTaskElements = 512 * 1024;
// Reading a key takes about as long as this many rows' arithmetic on it, and moving a row in and
// out as long as this many keys'.
constexpr int64_t kRowsPerRead = 16, kKeysPerRowMoved = 48;
// The softmax adds about this many to a pair's multiply-adds.
constexpr int64_t kMultiplyAddsPerWeight = 16;
// On fewer bytes for each worker, fetching ahead costs more than it saves.
constexpr double kLeastBytesToFetch = 256 << 10, kLeastBytesToFetchInDecode = 1 << 20;
// With so little arithmetic between its loads, a good prefetcher does better alone.
constexpr int64_t kMostRowsUnaided = 3;
// Memory is read at full speed in runs of about this length.
constexpr int64_t kLongRunBytes = 2048;

// How many KV heads to read together when each key's heads lie side by side, as in "bshd".
int heads_for_long_runs(const fmha_tensor& k) {
  if (k.stride[1] != k.shape[3] || k.stride[3] != 1) return 1;
  return int(clamp_to(kLongRunBytes / (k.shape[3] * element_size(k.dtype)), 1, kMaxDecodeHeads));
}

// Heads that are read together would fetch every block that any of them sees.
bool heads_skip_differently(const fmha_attention& a) {
  return a.key_ranges.stride[1] != 0 || (!is_one_pair(a.mask_block) && a.mask.stride[1] != 0);
}

// Whether rows at different positions may skip different keys.
bool rows_see_differently(const fmha_attention& a) {
  return a.window_left != FMHA_UNBOUNDED || a.window_right != FMHA_UNBOUNDED || present(a.mask) ||
         present(a.bias) || present(a.key_ranges);
}

}  // namespace

void Schedule::add(const ForwardJob& job, const Sequence& sequence, int64_t repeats) {
  if (sequence.q.slot <= 0) return;
  const fmha_attention& a = job.a;
  entries_ = {entries_.data(), entries_.size() + 1};
  Entry& entry = entries_.back();
  entry.sequence = sequence;
  entry.repeats = repeats;
  entry.rows = sequence.q.length * job.group;
  entry.slot_rows = sequence.q.slot * job.group;
  entry.keys = keys_of_positions(a, sequence, 0, sequence.q.length);
  const int64_t keys_per_row =
      std::min(entry.keys.end - entry.keys.begin, a.window_left + a.window_right + 1);
  entry.pairs =
      double(round_up(std::max<int64_t>(entry.rows, 1), kRowsPerRead)) * double(keys_per_row) +
      double(entry.slot_rows * kKeysPerRowMoved);
  moved_rows_ +=
      double(repeats * a.k.shape[1]) * double(entry.rows + entry.keys.end - entry.keys.begin);
  multiply_adds_ += entry.pairs * double(repeats * a.k.shape[1] *
                                         (a.q.shape[3] + a.v.shape[3] + kMultiplyAddsPerWeight));
}

bool Schedule::read_sequences(const ForwardJob& job) {
  const int64_t slots = most_slots(job.a);
  void* table = slots == 1 ? &only_entry_ : job.call->scratch(job.call, slots * sizeof(Entry));
  if (!table) return false;
  entries_ = {static_cast<Entry*>(table), 0};
  for_each_slot(job.a,
                [&](const Sequence& sequence, int64_t repeats) { add(job, sequence, repeats); });
  std::ranges::sort(entries_, std::ranges::greater{}, &Entry::pairs);
  split_keys(job);
  return true;
}

void Schedule::split_keys(const ForwardJob& job) {
  const int64_t heads = job.a.k.shape[1];
  const auto key_visits = [&](const Entry& entry) {
    return heads * ceil_div(entry.rows, kRowQuantum) * (entry.keys.end - entry.keys.begin);
  };
  int64_t of_batch = 0;
  for (const Entry& entry : entries_) of_batch += entry.repeats * key_visits(entry);
  for (Entry& entry : entries_) {
    const int64_t visits = job.is_batch_invariant ? key_visits(entry) : of_batch;
    const int64_t most_keys = round_up(visits / kSplitTasks + 1, kMinKeysPerSplit);
    const int64_t keys = entry.keys.end - entry.keys.begin;
    const int64_t limit = std::max(most_keys, kLeastKeysPerSplitRow * entry.rows);
    const bool split = keys > limit;
    entry.keys_per_split =
        split ? round_up(ceil_div(keys, ceil_div(keys, limit)), kKeysPerWord) : keys;
    entry.splits = split ? ceil_div(keys, entry.keys_per_split) : 1;
    entry.first_join = joins_;
    entry.first_partial = partial_bytes_;
    (entry.rows <= job.decode_rows ? has_decode_tasks_ : has_tiled_tasks_) = true;
    if (!split) continue;
    joins_ += entry.repeats * heads * ceil_div(entry.rows, kRowsPerJoin);
    partial_bytes_ += entry.repeats * heads * entry.splits * entry.rows * partial_row_bytes(job.a);
  }
}

void Schedule::number_tasks(const ForwardJob& job) {
  tasks_ = 0;
  for (Entry& entry : entries_) {
    entry.bundle = entry.rows <= job.decode_rows ? job.decode_heads : 1;
    entry.blocks = ceil_div(entry.slot_rows, job.tile.rows);
    entry.split_blocks = entry.splits > 1 ? ceil_div(entry.rows, job.tile.rows) : 0;
    entry.first_task = tasks_;
    tasks_ += entry.repeats * job.a.k.shape[1] / entry.bundle * entry.pieces();
  }
}

void Schedule::cut(ForwardJob& job, int32_t workers) {
  const fmha_attention& a = job.a;
  int64_t most_rows = 1;
  for (const Entry& entry : entries_) most_rows = std::max(most_rows, entry.slot_rows);
  const int64_t channels = a.q.shape[3] + a.v.shape[3];
  job.tile.columns = int(clamp_to(kMaxBlockElements / channels / kKeysPerWord * kKeysPerWord,
                                  kKeysPerWord, job.tile.columns));
  int &rows = job.tile.rows, &heads = job.decode_heads;
  const auto even_out = [&](int64_t most) {
    rows = int(round_up(ceil_div(most_rows, ceil_div(most_rows, most)), job.panel_rows));
  };
  even_out(rows);
  const bool is_costly =
      has_tiled_tasks_ && (channels > kMostNarrowChannels || job.has_matrix_unit);
  const int64_t tasks_per_worker = is_costly ? kCostlyTasksPerWorker : kTasksPerWorker;
  heads = has_decode_tasks_ && !heads_skip_differently(a) ? heads_for_long_runs(a.k) : 1;
  for (;;) {
    while (a.k.shape[1] % heads != 0) --heads;
    number_tasks(job);
    const bool fits = rows * channels <= kMaxTaskElements;
    const bool enough = workers == 1 || tasks_ >= tasks_per_worker * workers;
    // Long runs matter more to a decode than spare tasks, if its tasks are alike.
    const bool even = entries_.size() == 1 && 4 * round_up(tasks_, workers) <= 5 * tasks_;
    if (rows > kRowQuantum && !(fits && enough)) {
      even_out(round_up(rows / 2, kRowQuantum));
    } else if (heads > 1 && !enough && !even) {
      heads /= 2;
    } else {
      break;
    }
  }
  const double bytes = moved_rows_ * double(channels * element_size(a.k.dtype));
  const double least = has_tiled_tasks_ ? kLeastBytesToFetch : kLeastBytesToFetchInDecode;
  const bool needs_no_help = bytes < most_bytes_unaided && most_rows <= kMostRowsUnaided;
  if (!present(a.page_table) && (bytes < least * workers || needs_no_help))
    job.fetches_ahead = false;
  if (!entries_.empty() && workers > 1) cut_last_tasks(job, workers);
}

void Schedule::cut_last_tasks(const ForwardJob& job, int32_t workers) {
  // Half a panel has the same bits as a whole one, if it skips the same keys. A decode stays whole.
  const int most = rows_see_differently(job.a) ? kRowQuantum : kRowQuantum / 2;
  part_quantum_ = std::clamp(job.panel_rows, kMaxDecodeRows, most);
  if (job.tile.rows <= part_quantum_) return;
  const int64_t last_round = tasks_ % workers;
  if (has_long_tasks()) {
    halved_ = std::min<int64_t>(workers, tasks_);
    quartered_ = job.tile.rows > 2 * kRowQuantum ? halved_ / 2 : 0;
  } else if (tasks_ < kFewTasksPerWorker * workers && 2 * last_round <= workers &&
             entries_.back().rows > part_quantum_) {
    halved_ = last_round;
  }
}

bool Schedule::has_long_tasks() const {
  return multiply_adds_ >= kMultiplyAddsPerLongTask * double(tasks_);
}

TaskQueue Schedule::queue(const ForwardJob& job, int32_t workers) const {
  TaskQueue queue{.tasks = tasks(),
                  .workers = workers,
                  .first_short = has_long_tasks() && halved_ > 0 ? tasks() : 0,
                  .in_order = has_long_tasks() || entries_.size() != 1};
  if (entries_.empty()) return queue;
  const Entry& longest = entries_.front();
  queue.suit_claims_to(longest.pairs *
                       double(longest.bundle * (job.a.q.shape[3] + job.a.v.shape[3])));
  return queue;
}

// Turns an index that counts parts into one that counts whole tasks.
Schedule::Part Schedule::take_part(int64_t& index) const {
  const int64_t first_half = tasks_ - halved_, first_quarter = tasks() - 4 * quartered_;
  if (index < first_half) return {};
  const bool is_half = index < first_quarter;
  const int64_t count = is_half ? 2 : 4, offset = index - (is_half ? first_half : first_quarter);
  index = (is_half ? first_half : tasks_ - quartered_) + offset / count;
  return {offset % count, count};
}

const Schedule::Entry& Schedule::find(int64_t Entry::* first, int64_t index) const {
  return *(std::ranges::upper_bound(entries_, index, {}, first) - 1);
}

// For rows from `begin` to `end`. `head` counts KV heads through all of the entry's repeats.
Schedule::Step Schedule::step_of(const ForwardJob& job, const Entry& entry, int64_t head,
                                 int64_t begin, int64_t end, int64_t split, char* partials) const {
  const fmha_attention& a = job.a;
  const int64_t live_end = clamp_to(entry.rows, begin, end);
  Step step{
      .task = {{entry.sequence, head % a.k.shape[1], begin, int(live_end - begin), entry.keys}},
      .path = entry.rows <= job.decode_rows ? &ForwardRoutines::decode : &ForwardRoutines::tiled,
      .splits = entry.splits,
      .padding_begin = split == 0 ? live_end : end,
      .padding_end = end};
  ForwardTask& task = step.task;
  task.kv_heads = int(entry.bundle);
  task.sequence = repeat_of(entry.sequence, head / a.k.shape[1]);
  if (task.rows == 0) return step;
  const int64_t first = entry.keys.begin + split * entry.keys_per_split;
  task.keys = {first, std::min(first + entry.keys_per_split, entry.keys.end)};
  // Before the rows narrow them, so that the bits do not depend on the size of the task. Whether a
  // mask has one row, and so can be trimmed to, depends on the batch.
  if (!job.is_batch_invariant) task.keys = trim_to_mask(a, task.sequence.index, task.keys);
  if (task.rows < entry.rows) {
    const KeyRange seen =
        keys_of_positions(a, task.sequence, begin / job.group, ceil_div(live_end, job.group));
    task.keys = {clamp_to(task.keys.begin, seen.begin, seen.end),
                 clamp_to(task.keys.end, seen.begin, seen.end)};
  }
  if (entry.splits > 1) {
    const int64_t row_bytes = partial_row_bytes(a), split_bytes = entry.rows * row_bytes;
    task.partial_pitch = entry.splits * split_bytes;
    task.partial = partials + entry.first_partial + head * task.partial_pitch +
                   split * split_bytes + begin * row_bytes;
  }
  return step;
}

Schedule::Step Schedule::step(const ForwardJob& job, int64_t index, char* partials) const {
  const Part part = take_part(index);
  const Entry& entry = find(&Entry::first_task, index);
  index -= entry.first_task;
  const int64_t bundles = entry.repeats * job.a.k.shape[1] / entry.bundle, pieces = entry.pieces();
  // Causal blocks grow with their position, so every head's last goes first. Otherwise a head's
  // blocks go together, while its keys are in the cache.
  const bool causal = job.a.window_left == FMHA_UNBOUNDED && job.a.window_right != FMHA_UNBOUNDED;
  const int64_t bundle = causal ? index % bundles : index / pieces;
  const int64_t piece = causal ? pieces - 1 - index / bundles : index % pieces;
  // Blocks of pure padding follow those that are split.
  const bool is_split = piece < entry.split_blocks * entry.splits;
  const int64_t block = is_split ? piece % entry.split_blocks : piece - (pieces - entry.blocks);
  const auto boundary = [&](int64_t number) {
    const int64_t within = round_up(number * job.tile.rows / part.count, part_quantum_);
    return std::min(block * job.tile.rows + std::min<int64_t>(within, job.tile.rows),
                    entry.slot_rows);
  };
  return step_of(job, entry, bundle * entry.bundle, boundary(part.index), boundary(part.index + 1),
                 is_split ? piece / entry.split_blocks : 0, partials);
}

Schedule::Step Schedule::join(const ForwardJob& job, int64_t index, char* partials) const {
  const Entry& entry = find(&Entry::first_join, index);
  const int64_t per_head = ceil_div(entry.rows, kRowsPerJoin), number = index - entry.first_join;
  const int64_t begin = number % per_head * kRowsPerJoin;
  return step_of(job, entry, number / per_head, begin, std::min(begin + kRowsPerJoin, entry.rows),
                 0, partials);
}

}  // namespace fmha::cpu
