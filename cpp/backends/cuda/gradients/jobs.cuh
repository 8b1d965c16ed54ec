// What a ticket stands for, and the steps of that job.
#pragma once

#include "device/masking.cuh"
#include "device/search.cuh"
#include "gradients/relay.cuh"

namespace fmha::cuda::gradients {

// Where a sequence's rows or keys are stored.
struct Stored {
  int batch, start, length;

  FMHA_DEVICE int64_t offset(const fmha_tensor& t, int head, int token) const {
    return offset_of(t, batch, head, int64_t{start} + token);
  }
};

struct Sequence {
  int number, diagonal;
  Stored q, k;

  static FMHA_DEVICE Sequence of(const Problem& p, int number) {
    const Span q = query_span(p, number), k = key_span(p, number);
    return {number,
            int(diagonal_of(p, number, q.length, k.length)),
            {int(q.batch), int(q.start), int(q.length)},
            {int(k.batch), int(k.start), int(k.length)}};
  }

  FMHA_DEVICE const Stored& stored(Tokens tokens) const { return tokens == Tokens::kKeys ? k : q; }

  // Of the `count` rows from `row` on, which start within the sequence.
  FMHA_DEVICE Keys keys_seen(const Problem& p, int row, int count) const {
    return keys_seen_by_any(p, row + diagonal, min(row + count, q.length) - 1 + diagonal, k.length);
  }

  // Whether the window or the length hides any key of a tile from any of its rows.
  FMHA_DEVICE bool has_edge(const Problem& p, int row, int rows, int key, int keys) const {
    const int last = min(row + rows, q.length) - 1;
    const Keys seen = keys_seen_by_all(p, row + diagonal, last + diagonal, k.length);
    return key < seen.begin || key + keys > seen.end;
  }
};

// Of those that a job that owns keys can have.
FMHA_DEVICE int most_steps(const Sweep& sweep, const Sequence& sequence) {
  return (((sequence.q.length - 1) >> sweep.step_shift) + 1) * sweep.members.value;
}

// A duty's bucket has 1 << this many of those.
FMHA_DEVICE int bucket_shift(const Sweep& sweep, const Sequence& sequence) {
  constexpr int kBuckets = 8 * sizeof Duty::busy_buckets;
  return max(32 - __clz(most_steps(sweep, sequence) / kBuckets), 5);
}

struct Holder {
  int sequence;
  // Wild starts can make sequences overlap. If one has lost its first tiles so, the others would
  // wait for them for ever.
  bool has_first_tile;
};

FMHA_DEVICE Holder sequence_holding(const Problem& p, const Tiling& tiling, int tile) {
  if (tiling.per_sequence) return {tile / tiling.per_sequence, true};
  int latest = 0;
  bool in_order = true;
  const int found = last_starting_by(tile, p.sequences, [&](int sequence) {
    const int64_t start = load_index(p.starts(tiling.tokens), sequence);
    const int first = tiling.first(sequence, clamp_to(start, 0, p.tensor(tiling.tokens).shape[2]));
    if (first <= tile) in_order = first >= latest, latest = max(latest, first);
    return first;
  });
  return {found, in_order};
}

struct Job {
  Sequence sequence;
  int head;   // of the tokens that it owns
  int first;  // of those
  int slice;
  int begin, end;  // steps, which are taken from the last to the first
  int place;       // in the sweep's relay
  Turn turn;
  bool exists;
};

template <Tokens kOwn>
FMHA_DEVICE Keys other_tokens(const Problem& p, const Sequence& sequence, int first, int count) {
  if constexpr (kOwn == Tokens::kQueries) return sequence.keys_seen(p, first, count);
  const int last = min(first + count, sequence.k.length) - 1;
  const int rows = p.heads_per_kv_head ? sequence.q.length : 0;
  return rows_seeing(p, first, last, sequence.diagonal, rows);
}

// Parts are the same runs of steps in every tile, so that neighbouring tiles keep pace. Of a tile
// without steps, the first part writes the zeros.
FMHA_DEVICE void take_part(const Sweep& sweep, Keys others, int part, Job& job) {
  int begin = 0, end = 0;
  if (others.begin < others.end) {
    begin = (others.begin >> sweep.step_shift) * sweep.members.value;
    end = (((others.end - 1) >> sweep.step_shift) + 1) * sweep.members.value;
  }
  const int length = sweep.steps_per_part.value;
  const int first = sweep.steps_per_part.quotient(begin);
  const int last = sweep.steps_per_part.quotient(max(end - 1, 0));
  job.exists = part >= first && part <= last;
  job.begin = max(begin, part * length);
  job.end = part == last ? end : (part + 1) * length;
  job.turn = {part - first, part == last};
}

struct Ticket {
  uint32_t stream, order;
  bool is_blank;  // its lane has not begun, or has ended
};

FMHA_DEVICE Ticket read_ticket(const Sweep& sweep, uint32_t number) {
  if (number >= sweep.early_tickets) {
    number -= sweep.early_tickets;
    const Divisor& lanes = sweep.last_lanes;
    return {sweep.early_streams + lanes.remainder(number), lanes.quotient(number), false};
  }
  const Divisor& lanes = sweep.lanes;
  const uint32_t lane = lanes.remainder(number);
  const int round = lanes.quotient(number) - lanes.quotient(lane * sweep.stagger);
  const uint32_t stream = sweep.tiles.quotient(round) * lanes.value + lane;
  return {stream, sweep.tiles.remainder(round), round < 0 || stream >= sweep.early_streams};
}

// Fills in all but the steps. `whole` numbers the streams of one part.
template <Tokens kOwn>
FMHA_DEVICE void place_job(const Problem& p, const Sweep& sweep, uint32_t whole, int tile,
                           Job& job) {
  const Tiling& own = sweep.own;
  const uint32_t heads = sweep.slices.quotient(whole);
  job.place = whole * sweep.tiles.value + tile;
  job.slice = sweep.slices.remainder(whole);
  job.head = sweep.heads.remainder(heads);
  const Holder holder = own.per_sequence ? Holder{int(sweep.heads.quotient(heads)), true}
                                         : sequence_holding(p, own, tile);
  job.sequence = Sequence::of(p, holder.sequence);
  const Stored& stored = job.sequence.stored(kOwn);
  if (!own.per_sequence) tile -= own.first(job.sequence.number, stored.start);
  job.first = tile << own.shift;
  job.exists =
      holder.has_first_tile && tile >= 0 && tile < (stored.length + own.size() - 1) >> own.shift;
}

template <Tokens kOwn>
FMHA_DEVICE void find_job(const Problem& p, const Sweep& sweep, uint32_t ticket, Job& job) {
  const auto [stream, order, is_blank] = read_ticket(sweep, ticket);
  job.exists = false;
  if (is_blank) return;
  place_job<kOwn>(p, sweep, sweep.parts.quotient(stream), sweep.tile_in_order(order), job);
  if (job.exists) {
    const Keys others = other_tokens<kOwn>(p, job.sequence, job.first, sweep.own.size());
    take_part(sweep, others, sweep.parts.remainder(stream), job);
  }
}

// The end of a job, for one of a warp's sums, which lie as a Baton's do. True if they are now
// whole.
template <class Real, int N>
FMHA_DEVICE bool join_parts(Real (&sums)[N], const Sweep& sweep, const Job& job, int place_size,
                            int offset, int counter) {
  return Baton<Real, N>(sweep.relay, job.place, place_size, offset, counter, job.turn)
      .add_and_pass_on(sums);
}

// A step of a job that owns keys.
struct RowStep {
  int head, row;
  int place;      // of these rows' terms
  Turn turn;      // among the tiles of keys that add to these rows' dq
  bool has_edge;  // ranges and blocks make edges too

  RowStep() = default;

  FMHA_DEVICE RowStep(const Pass& pass, const Sweep& sweep, const Job& job, int step) {
    const Sequence& sequence = job.sequence;
    const int tile = sweep.members.quotient(step), rows = pass.rows.size();
    head = (job.head - tile) * int(sweep.members.value) + step;
    row = tile << pass.rows.shift;
    place = pass.row_place(head, pass.rows.first(sequence.number, sequence.q.start) + tile);
    const Keys keys = sequence.keys_seen(pass.problem, row, rows);
    turn = {(job.first >> sweep.own.shift) - (keys.begin >> sweep.own.shift),
            keys.end - job.first <= sweep.own.size()};
    has_edge = sequence.has_edge(pass.problem, row, rows, job.first, sweep.own.size());
  }
};

}  // namespace fmha::cuda::gradients
