// Cuts the work on dq, dk and dv into tasks. A head is one task, unless that would leave threads
// idle. Then it is a grid of pieces, which pass their sums on: a piece waits for the one above it
// and the one to its right. They are handed out diagonal by diagonal, so that they seldom do.
#pragma once

#include <atomic>
#include <span>

#include "backward/job.hpp"
#include "shared/workers.hpp"

namespace fmha::cpu {

class BackwardSchedule {
 public:
  struct Piece {
    BackwardTask task;
    int64_t diagonal;
    const Piece* follows[2] = {};
    std::atomic<bool> done = false;
  };

  // A long, thin grid would be one chain. So it is split, by the problem's shape alone, into grids
  // that each have sums of their own for the short side. A join adds those up and closes them.
  struct Join {
    BackwardTask closing;
    char* sums;
    int64_t splits, bytes;  // of each split's sums
  };

  // A piece, or a whole head: the longest first, and slots of pure padding too. A head that is in
  // pieces, or in which no row has a key, only has its padding cleared.
  struct Step {
    BackwardTask task;
    bool computes;
    Piece* piece;
  };

  // Both are false when out of memory. The second also sets the job's tile rows and own keys.
  bool read_sequences(const BackwardJob& job);
  bool cut(BackwardJob& job, int32_t workers, SumBytes bytes);

  double multiply_adds() const { return multiply_adds_; }
  bool has_scores() const { return most_rows_ > 0; }
  TaskQueue queue(int32_t workers) const;
  Step step(const BackwardJob& job, int64_t index) const;
  std::span<const Join> joins() const { return joins_; }

 private:
  // How one side of a head is cut. Rows start at 0, and keys at a whole block.
  struct Side {
    int64_t origin, end, quantum;
    int64_t per_split = end - origin, per_piece = per_split;

    int64_t splits() const { return ceil_div(end - origin, per_split); }
    int64_t pieces() const { return ceil_div(per_split, per_piece); }
    bool shares_sums(const Side& other) const { return other.splits() * other.pieces() > 1; }
    int64_t padded() const { return round_up(end - origin, quantum); }
  };

  // `repeats` consecutive sequences of one shape.
  struct Entry {
    Sequence sequence;
    int64_t repeats;
    KeyRange seen;
    Side rows, keys;
    double multiply_adds;  // for each KV head
    int64_t first_head = 0, pieces = 0;
  };

  void add(const BackwardJob& job, const Sequence& sequence, int64_t repeats);
  Step head(const BackwardJob& job, int64_t index) const;
  void plan(const BackwardJob& job, Entry& entry, int32_t workers) const;
  void lay_out(const Entry& entry, const BackwardTask& whole, SumBytes bytes, char*& memory);

  Entry only_entry_{};
  std::span<Entry> entries_;
  std::span<Piece> pieces_;
  std::span<Piece*> order_;
  std::span<Join> joins_;
  double multiply_adds_ = 0;
  int64_t heads_ = 0, most_rows_ = 0;
};

}  // namespace fmha::cpu
