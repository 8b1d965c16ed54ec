// Cuts an attention problem into tasks, the longest first.
#pragma once

#include <span>

#include "forward/job.hpp"
#include "shared/workers.hpp"

namespace fmha::cpu {

class Schedule {
 public:
  // Reads every length once. False when out of memory.
  bool read_sequences(const ForwardJob& job);
  // Fits the job's tile, decode heads and fetching to the caches, and to the workers' need for
  // tasks.
  void cut(ForwardJob& job, int32_t workers);

  double multiply_adds() const { return multiply_adds_; }
  int64_t tasks() const { return tasks_ + halved_ + 2 * quartered_; }
  int64_t joins() const { return joins_; }
  size_t partial_bytes() const { return partial_bytes_; }
  bool has_decode_tasks() const { return has_decode_tasks_; }
  bool has_tiled_tasks() const { return has_tiled_tasks_; }

  TaskQueue queue(const ForwardJob& job, int32_t workers) const;

  struct Step {
    ForwardTask task;
    ForwardPath ForwardRoutines::* path;
    int64_t splits;
    int64_t padding_begin, padding_end;  // rows outside the sequence, for this step to clear
  };
  Step step(const ForwardJob& job, int64_t index, char* partials) const;
  Step join(const ForwardJob& job, int64_t index, char* partials) const;

 private:
  // `repeats` consecutive sequences of one shape.
  struct Entry {
    Sequence sequence;
    int64_t repeats, rows, slot_rows;
    KeyRange keys;
    double pairs;
    int64_t splits, keys_per_split;
    int64_t bundle, blocks, split_blocks, first_task, first_join;
    size_t first_partial;

    int64_t pieces() const { return blocks + split_blocks * (splits - 1); }  // of one KV head
  };

  // One of `count` runs of a whole block's rows, cut at multiples of `part_quantum_`. It may be
  // empty.
  struct Part {
    int64_t index = 0, count = 1;
  };

  void add(const ForwardJob& job, const Sequence& sequence, int64_t repeats);
  void split_keys(const ForwardJob& job);
  void cut_last_tasks(const ForwardJob& job, int32_t workers);
  bool has_long_tasks() const;
  void number_tasks(const ForwardJob& job);
  Part take_part(int64_t& index) const;
  const Entry& find(int64_t Entry::* first, int64_t index) const;
  Step step_of(const ForwardJob& job, const Entry& entry, int64_t head, int64_t begin, int64_t end,
               int64_t split, char* partials) const;

  Entry only_entry_;
  std::span<Entry> entries_;
  double multiply_adds_ = 0, moved_rows_ = 0;
  int64_t tasks_ = 0, joins_ = 0;
  int64_t part_quantum_ = kRowQuantum;
  int64_t halved_ = 0, quartered_ = 0;  // the last tasks, and the last of those
  size_t partial_bytes_ = 0;
  bool has_decode_tasks_ = false, has_tiled_tasks_ = false;
};

}  // namespace fmha::cpu
