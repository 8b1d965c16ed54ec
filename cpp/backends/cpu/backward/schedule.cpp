#include "backward/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <new>
#include <utility>

namespace fmha::cpu {
namespace {

// Reading or writing a row takes about as long as this many scores' arithmetic on it.
constexpr int64_t kScoresPerRead = 16;
// Splits aim at work for this many threads, with one for each so many of the short side.
constexpr int64_t kSplitThreads = 64, kSidePerThread = 256, kLeastSplit = 512;
// A head that is no more than this share of a thread's work stays whole.
constexpr double kWholeShare = 0.25;
// Along a grid's side. The short diagonals at its corners leave threads idle.
constexpr double kPiecesPerThread = 4;
constexpr int64_t kMostPieces = 64;
// Every piece packs its rows and keys anew, so a cut that only evens out the load keeps them large.
constexpr int64_t kLeastBalancingSide = 512;
// A tile's packed rows and their sums should stay near the second-level cache.
constexpr int64_t kMaxTileElements = 128 * 1024;

template <class T>
bool reserve(fmha_call* call, int64_t count, std::span<T>& list) {
  list = {static_cast<T*>(call->scratch(call, count * sizeof(T))), 0};
  return list.data() != nullptr;
}

template <class T, class... Fields>
T& append(std::span<T>& list, const Fields&... fields) {
  list = {list.data(), list.size() + 1};
  return *new (&list.back()) T{fields...};
}

}  // namespace

void BackwardSchedule::add(const BackwardJob& job, const Sequence& sequence, int64_t repeats) {
  const fmha_attention& a = job.a;
  if (repeats * a.k.shape[1] == 0 || sequence.q.slot + sequence.k.slot == 0) return;
  KeyRange seen = keys_of_positions(a, sequence, 0, job.group ? sequence.q.length : 0);
  if (seen.begin == seen.end) seen = {};
  const int64_t rows = seen.end ? sequence.q.length * job.group : 0, block = job.tile.columns;
  const int64_t keys_per_row = std::min(seen.end - seen.begin, a.window_left + a.window_right + 1);
  const double pairs = double(rows) * double(keys_per_row) +
                       double(kScoresPerRead * (sequence.q.slot * job.group + sequence.k.slot));
  const double cost = pairs * double(3 * a.q.shape[3] + 2 * a.v.shape[3]);
  append(entries_, sequence, repeats, seen, Side{0, rows, kBandRows},
         Side{seen.begin / block * block, seen.end, block}, cost);
  multiply_adds_ += cost * double(repeats * a.k.shape[1]);
  most_rows_ = std::max(most_rows_, rows);
}

bool BackwardSchedule::read_sequences(const BackwardJob& job) {
  entries_ = {&only_entry_, 0};
  if (const int64_t slots = most_slots(job.a); slots > 1 && !reserve(job.call, slots, entries_))
    return false;
  for_each_slot(job.a,
                [&](const Sequence& sequence, int64_t repeats) { add(job, sequence, repeats); });
  std::ranges::sort(entries_, std::ranges::greater{}, &Entry::multiply_adds);
  for (Entry& entry : entries_) {
    entry.first_head = heads_;
    heads_ += entry.repeats * job.a.k.shape[1];
  }
  return true;
}

void BackwardSchedule::plan(const BackwardJob& job, Entry& entry, int32_t workers) const {
  const double share = entry.multiply_adds / multiply_adds_;
  const bool is_wide = entry.keys.per_split > entry.rows.per_split;
  Side& long_side = is_wide ? entry.keys : entry.rows;
  const int64_t length = long_side.per_split,
                breadth = (is_wide ? entry.rows : entry.keys).per_split;
  // Splits change the order of sums, which pieces do not.
  const double split_share = job.is_batch_invariant ? 1.0 / double(job.a.k.shape[1]) : share;
  const int64_t splits =
      std::min(length / std::max(breadth, kLeastSplit),
               int64_t(kSplitThreads * split_share / double(ceil_div(breadth, kSidePerThread))));
  if (splits > 1) long_side.per_split = round_up(ceil_div(length, splits), long_side.quantum);

  const double threads = workers * share / double(long_side.splits());
  const bool stays_whole = workers == 1 || threads <= kWholeShare;
  const int64_t wanted =
      clamp_to(std::llround(kPiecesPerThread * std::max(threads, 1.0)), 1, kMostPieces);
  for (Side* side : {&entry.rows, &entry.keys}) {
    const int64_t least = threads > 1 ? side->quantum : kLeastBalancingSide;
    const int64_t pieces = stays_whole ? 1 : clamp_to(side->per_split / least, 1, wanted);
    side->per_piece = round_up(ceil_div(side->per_split, pieces), side->quantum);
  }
  // A single row or column of pieces could only take turns.
  if (entry.rows.pieces() == 1 || entry.keys.pieces() == 1) {
    for (Side* side : {&entry.rows, &entry.keys}) side->per_piece = side->per_split;
  }
  const int64_t pieces = long_side.splits() * entry.rows.pieces() * entry.keys.pieces();
  entry.pieces = pieces > 1 ? pieces : 0;
}

bool BackwardSchedule::cut(BackwardJob& job, int32_t workers, SumBytes bytes) {
  const fmha_attention& a = job.a;
  const int64_t fitting = kMaxTileElements / (a.q.shape[3] + a.v.shape[3]);
  job.tile.rows =
      int(round_up(clamp_to(std::min(most_rows_, fitting), 1, job.tile.rows), kBandRows));
  job.own_keys = job.tile.columns;
  int64_t pieces = 0, heads = 0, sum_bytes = 0;
  for (Entry& entry : entries_) {
    if (entry.rows.end == 0) continue;
    plan(job, entry, workers);
    const auto &rows = entry.rows, &keys = entry.keys;
    if (!keys.shares_sums(rows) && rows.end > job.tile.rows)
      job.own_keys = std::max(job.own_keys, round_up(keys.per_piece, keys.quantum));
    if (entry.pieces == 0) continue;
    const int64_t count = entry.repeats * a.k.shape[1];
    heads += count;
    pieces += count * entry.pieces;
    if (rows.shares_sums(keys)) sum_bytes += count * keys.splits() * rows.padded() * bytes.of_row;
    if (keys.shares_sums(rows)) sum_bytes += count * rows.splits() * keys.padded() * bytes.of_key;
  }
  if (pieces == 0) return true;

  auto* memory = static_cast<char*>(job.call->scratch(job.call, sum_bytes));
  if (!memory || !reserve(job.call, pieces, pieces_) || !reserve(job.call, pieces, order_) ||
      !reserve(job.call, heads, joins_)) {
    return false;
  }
  for (const Entry& entry : entries_) {
    for (int64_t i = 0; entry.pieces > 0 && i < entry.repeats * a.k.shape[1]; ++i)
      lay_out(entry, head(job, entry.first_head + i).task, bytes, memory);
  }
  std::ranges::sort(order_, {},
                    [](const Piece* piece) { return std::pair(piece->diagonal, piece); });
  return true;
}

// Appends one head's pieces, and its join if it is split.
void BackwardSchedule::lay_out(const Entry& entry, const BackwardTask& whole, SumBytes bytes,
                               char*& memory) {
  const auto &rows = entry.rows, &keys = entry.keys;
  const int64_t row_bytes = rows.padded() * bytes.of_row, key_bytes = keys.padded() * bytes.of_key;
  const auto take = [&](bool wanted, int64_t size) {
    return wanted ? std::exchange(memory, memory + size) : nullptr;
  };
  char* const row_sums = take(rows.shares_sums(keys), keys.splits() * row_bytes);
  char* const key_sums = take(keys.shares_sums(rows), rows.splits() * key_bytes);
  const auto stretch = [](const Side& side, int64_t split, int64_t piece) {
    const int64_t start = side.origin + split * side.per_split;
    const int64_t end = std::min(start + side.per_split, side.end);
    const int64_t begin = std::min(start + piece * side.per_piece, round_up(end, side.quantum));
    return KeyRange{begin, clamp_to(end, begin, begin + side.per_piece)};
  };
  const int64_t height = rows.pieces(), width = keys.pieces();
  for (int64_t index = 0; index < entry.pieces; ++index) {
    const int64_t split = index / (height * width), down = index / width % height,
                  back = index % width;
    const int64_t row_split = split % rows.splits(), key_split = split % keys.splits();
    const KeyRange band = stretch(rows, row_split, down),
                   run = stretch(keys, key_split, width - 1 - back);
    BackwardTask task = whole;
    task.first_row = band.begin, task.end_row = band.end;
    task.keys = {std::max(run.begin, whole.keys.begin), run.end};
    if (row_sums) {
      task.of_rows = {row_sums + key_split * row_bytes + band.begin * bytes.of_row, back == 0,
                      back == width - 1 && keys.splits() == 1};
    }
    if (key_sums) {
      task.of_keys = {key_sums + row_split * key_bytes + (run.begin - keys.origin) * bytes.of_key,
                      down == 0, down == height - 1 && rows.splits() == 1};
    }
    Piece& piece = append(pieces_, task, down + back);
    piece.follows[0] = down > 0 ? &piece - width : nullptr;
    piece.follows[1] = back > 0 ? &piece - 1 : nullptr;
    append(order_, &piece);
  }

  BackwardTask closing = whole;
  if (keys.splits() > 1) {
    closing.keys = {}, closing.of_rows = {row_sums, false, true};
    append(joins_, closing, row_sums, keys.splits(), row_bytes);
  } else if (rows.splits() > 1) {
    closing.end_row = 0, closing.of_keys = {key_sums, false, true};
    append(joins_, closing, key_sums, rows.splits(), key_bytes);
  }
}

TaskQueue BackwardSchedule::queue(int32_t workers) const {
  const int64_t pieces = std::ssize(order_), tasks = pieces + heads_;
  // A piece that is claimed early would hold up those that follow it.
  TaskQueue queue{
      .tasks = tasks, .workers = int32_t(clamp_to(tasks, 1, workers)), .first_short = pieces};
  if (pieces == 0 && heads_ > 0) queue.suit_claims_to(entries_.front().multiply_adds);
  return queue;
}

BackwardSchedule::Step BackwardSchedule::step(const BackwardJob& job, int64_t index) const {
  if (index >= std::ssize(order_)) return head(job, index - std::ssize(order_));
  return {order_[index]->task, true, order_[index]};
}

BackwardSchedule::Step BackwardSchedule::head(const BackwardJob& job, int64_t index) const {
  const Entry& entry = *(std::ranges::upper_bound(entries_, index, {}, &Entry::first_head) - 1);
  const int64_t number = index - entry.first_head, kv_heads = job.a.k.shape[1];
  return {{repeat_of(entry.sequence, number / kv_heads), number % kv_heads, 0, entry.rows.end,
           entry.seen},
          entry.pieces == 0 && entry.rows.end > 0,
          nullptr};
}

}  // namespace fmha::cpu
