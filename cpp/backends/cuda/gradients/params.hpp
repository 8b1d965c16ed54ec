// What the host passes to the functions of a backward pass.
//
// A job owns a tile of keys, whose dk and dv stay in registers, and takes a step for each tile of
// rows that sees them in each of the group's heads. Or it owns rows, and steps through keys.
#pragma once

#include "device/divisor.hpp"
#include "device/problem.hpp"
#include "sparse/chart.hpp"

namespace fmha::cuda::gradients {

// Numbers the tiles of one head's rows or keys in all sequences. Some numbers stay unused.
struct Tiling {
  Tokens tokens;
  int32_t shift;         // a tile has 1 << shift tokens
  int32_t per_sequence;  // or 0 if the sequences are concatenated, each with one spare tile
  int32_t count;

  FMHA_INLINE int size() const { return 1 << shift; }
  FMHA_INLINE int first(int sequence, int start) const {
    return per_sequence ? sequence * per_sequence : (start >> shift) + sequence;
  }
};

// Sums that jobs pass on, each adding its own in turn. Neither array is there if no sum is shared.
struct Relay {
  static constexpr int kCounters = 16;  // in each place: two for each of eight warps

  void* sums;
  uint32_t* turns;  // that have been taken; zero at first

  FMHA_INLINE uint32_t* turns_at(int64_t place) const { return turns + place * kCounters; }
};

// The steps of one tile that a sparse sweep owns. All is zero at first.
struct Duty {
  uint32_t steps, broken_steps;
  uint32_t begin_inverted, end;  // they lie between these
  uint32_t steps_per_part;       // of all those between, or 0 if it is not cut
  uint32_t end_job;              // in its stream
  uint32_t busy_buckets[32];     // a bit for each run of steps in which it has any

  FMHA_INLINE uint32_t begin() const { return steps ? ~begin_inverted : 0; }
  FMHA_INLINE uint32_t parts() const {
    return steps_per_part ? (end - 1) / steps_per_part - begin() / steps_per_part + 1 : 1;
  }
};

// Of all the duties.
struct alignas(16) Census {
  unsigned long long steps;
  uint32_t busy_tiles;
  uint32_t most_jobs;  // in one stream
};

// Where the GPU lists a sparse sweep's jobs. A stream then has all the parts, tile by tile.
struct Roster {
  sparse::Chart chart;
  Duty* duties;  // by [plane, tile]
  Census* census;
  int32_t planes;  // one for each head, or 1 if they all see the same
  uint32_t streams;
  uint32_t most_steps;  // in a part
  float spacing;        // the steps that all blocks together take between two jobs of a stream
};

// The jobs of one launch.
struct Sweep {
  Tiling own;
  int32_t step_shift;  // a step takes 1 << step_shift of the other tokens
  // A stream is the jobs of one part of one slice of one head: in a sequence or, if they are
  // concatenated, in all. A slice has some of the channels, and a part some of the steps.
  Divisor parts, slices, heads;
  Divisor members;  // steps for each of the other side's tiles
  Divisor steps_per_part;
  // In each round of tickets, each of `lanes` streams gets its next job, and one that has ended
  // makes way for another. The last lane starts up to `stagger` rounds after the first. After the
  // early rounds, all the streams that are left take turns.
  Divisor lanes, last_lanes, tiles;
  uint32_t stagger, early_streams, early_tickets;
  uint32_t jobs, ticket_count;
  uint32_t* tickets;  // zero at first
  Relay relay;        // between parts
  Roster roster;      // in place of the parts, lanes and rounds, if the problem is sparse

  // Under a causal mask the first keys and the last rows have the most steps, and come first.
  FMHA_INLINE int tile_in_order(int order) const {
    return own.tokens == Tokens::kKeys ? order : tiles.value - 1 - order;
  }
  FMHA_INLINE Duty* duties_of(int head) const {
    return roster.duties + (roster.planes > 1 ? int64_t{head} * own.count : 0);
  }
};

struct Pass {
  Problem problem;
  fmha_tensor dout, dlse, dq, dk, dv, dbias, dsinks;
  int32_t is_ordered;    // dq's terms must be added in a fixed order
  int32_t sweeps_dbias;  // the sweep over keys writes it
  // For each [head, tile of rows]: its rows' offsets, to add to a score, and then their deltas.
  Tiling rows;
  void* row_terms;
  Relay dq_relay;

  FMHA_INLINE int64_t row_place(int head, int tile) const {
    return int64_t{head} * rows.count + tile;
  }
  template <class Real>
  FMHA_INLINE Real* terms_at(int64_t place) const {
    return static_cast<Real*>(row_terms) + (2 * place << rows.shift);
  }
};

struct PrepareParams {
  Pass pass;
  double offset_unit;  // offsets are -LSE times this
  void* sink_terms;    // by [head, tile of rows]
  uint32_t* counters;  // every ticket and turn of the pass
  int64_t counter_count;
  uint32_t clearing_blocks;
  int32_t reads_pieces;  // out and dout have aligned rows
};

struct SweepParams {
  Pass pass;
  Sweep sweep;
};

struct TallyParams : SweepParams {
  int32_t clears_dq;
};

// A block owns a tile of dbias, and some of the terms that it is the sum of.
struct BiasParams {
  Pass pass;
  int32_t tiles[4], terms[4];  // along [sequence, head, row, key]; one of each pair is 1
  int32_t parts;
  int64_t terms_in_all, terms_per_part;
  uint32_t* tickets;
  Relay relay;
  sparse::Chart chart;  // the first sweep's
};

constexpr int kThreadsToPrepareRow = 4;

}  // namespace fmha::cuda::gradients
