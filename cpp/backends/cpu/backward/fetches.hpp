// What to fetch into the cache while a tile of rows meets a block of keys.
#pragma once

#include "backward/job.hpp"
#include "shared/rows.hpp"
#include "simd/product.hpp"

namespace fmha::cpu::FMHA_VARIANT {

struct Meeting {
  const Task& task;
  KeyRange keys, next_keys;  // that it may see of this block, and of the one that it meets next
  float share;               // of the pairs with `keys` that are computed
  bool is_first;             // of the tile's blocks
  bool closes_keys, closes_rows;  // the block's after this, and the tile's after its last block
};

// Completes the queue. `upcoming` is the worker's next tile. What is needed soonest is queued
// first.
inline void plan_fetches(FetchQueue& queue, const BackwardJob& job, const Meeting& meeting,
                         const Task& upcoming) {
  const auto& [task, keys, next_keys, share, is_first, closes_keys, closes_rows] = meeting;
  const int64_t width = job.tile.columns;
  const auto fetch_inputs = [&](const Task& of, int begin, int end) {
    for (const fmha_tensor* t : {&job.a.q, &job.b.dout, &job.a.out})
      fetch_queries(queue, *t, job, of, begin, end);
  };
  if (is_first) fetch_inputs(task, kBandRows, task.rows);
  for (const fmha_tensor* t : {&job.b.dk, &job.b.dv}) {
    if (closes_keys && present(*t)) fetch_keys(queue, *t, job, task, keys);
  }
  if (!is_empty(next_keys)) {
    fetch_keys(queue, job, task, next_keys);
  } else {
    if (closes_rows && present(job.b.dq)) fetch_queries(queue, job.b.dq, job, task, 0, task.rows);
    if (!is_empty(upcoming.keys)) {
      fetch_keys(queue, job, upcoming,
                 {(upcoming.keys.end - 1) / width * width, upcoming.keys.end});
      fetch_inputs(upcoming, 0, kBandRows);
    }
  }
  // Four of the five products have a row for each key.
  const int64_t tiles = ceil_div(keys.end - keys.begin, kNarrowTileRows);
  const int64_t channel_panels =
      ceil_div(job.a.q.shape[3], kPanel) + ceil_div(job.a.v.shape[3], kPanel);
  queue.spread_over(int(share * float(tiles * (2 * ceil_div(task.rows, kPanel) +
                                               channel_panels * ceil_div(task.rows, kBandRows)))));
}

}  // namespace fmha::cpu::FMHA_VARIANT
