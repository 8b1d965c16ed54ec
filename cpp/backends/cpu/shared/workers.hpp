// Sharing a launch among threads.
#pragma once

#include <algorithm>
#include <atomic>

#include "fmha/plugin.h"

namespace fmha::cpu {

// Starting a team costs more than adding a thread to one.
inline int32_t workers_for(const fmha_call* call, double multiply_adds) {
  constexpr double kLeastForATeam = 2e6, kShare = 5e5;
  if (multiply_adds < kLeastForATeam) return 1;
  if (multiply_adds >= kShare * call->threads) return call->threads;
  return static_cast<int32_t>(multiply_adds / kShare);
}

// Calls action(task, worker) for each of `tasks` tasks.
template <class Action>
void parallel_for(fmha_call* call, int64_t tasks, int32_t workers, Action action) {
  const fmha_task run = [](void* context, int64_t task, int32_t worker) {
    (*static_cast<Action*>(context))(task, worker);
  };
  call->parallel_for(call, tasks, workers, run, &action);
}

// Tasks that are handed out in order. A worker claims its next ones early, so as to fetch the first
// one's arrays during its current one. Near the end it does not, since the claim could leave
// another worker idle.
struct TaskQueue {
  int64_t tasks;
  int32_t workers;
  int64_t per_claim = 1;
  int64_t first_short = 0;  // a long task gains nothing by an early claim

  // Claiming a task moves a cache line between cores, so tiny ones are claimed several at a time.
  void suit_claims_to(double longest_multiply_adds) {
    constexpr double kMultiplyAddsPerClaim = 1e6;
    const int64_t most = tasks / (16 * workers);
    per_claim =
        std::max<int64_t>(std::min<double>(kMultiplyAddsPerClaim / longest_multiply_adds, most), 1);
  }

  // Calls action(step, next, worker) with describe(index) for each task. `next` is the step that
  // the same worker takes next, or null if that is not known.
  template <class Describe, class Action>
  void run(fmha_call* call, Describe describe, Action action) const {
    struct alignas(64) {
      std::atomic<int64_t> index = 0;
    } unclaimed;
    parallel_for(call, workers, workers, [&](int64_t, int32_t worker) {
      int64_t index = 0, claimed = 0;
      const auto advance = [&](auto& step) {
        if (++index >= claimed) {
          if (claimed >= tasks || (claimed > 0 && call->interrupted(call))) return false;
          index = unclaimed.index.fetch_add(per_claim, std::memory_order_relaxed);
          claimed = index + per_claim;
        }
        if (index < tasks) step = describe(index);
        return index < tasks;
      };
      decltype(describe(0)) steps[2];
      bool more = advance(steps[0]);
      for (int turn = 0; more; turn ^= 1) {
        auto& next = steps[turn ^ 1];
        const bool early = index + 1 < claimed || can_claim_early(index);
        if (early) more = advance(next);
        action(steps[turn], early && more ? &next : nullptr, worker);
        if (!early) more = advance(next);
      }
    });
  }

  bool can_claim_early(int64_t index) const {
    return index >= first_short && (index >= workers || tasks >= 4 * workers) &&
           index + 3 * (workers - 1) < tasks - 1;
  }
};

}  // namespace fmha::cpu
