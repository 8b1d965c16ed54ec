// Sharing a launch among threads.
#pragma once

#include <algorithm>

#include "fmha/plugin.h"
#include "fmha/tensor.hpp"

namespace fmha::cpu {

// Starting a team costs more than adding a thread to one.
inline int32_t workers_for(const fmha_call* call, double multiply_adds) {
  constexpr double kLeastForATeam = 8e5, kShare = 4e5;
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

// Hands out the numbers below a limit, each once. With one hand they go in order. With more they
// are dealt out like cards: a worker empties its own hand, and then the others.
class Dealer {
 public:
  static constexpr int32_t kMostHands = 32;

  Dealer(int64_t limit, int32_t hands) : limit_(limit), hands_(std::min(hands, kMostHands)) {
    for (int32_t hand = 0; hand < hands_; ++hand) next_[hand].number = hand;
  }

  // `emptied` counts the hands that this worker has found empty. Gives the limit once all are.
  int64_t take(int32_t worker, int32_t& emptied) {
    for (; emptied < hands_; ++emptied) {
      int64_t* const next = &next_[(worker + emptied) % hands_].number;
      if (emptied > 0 && __atomic_load_n(next, __ATOMIC_RELAXED) >= limit_) continue;
      const int64_t number = __atomic_fetch_add(next, hands_, __ATOMIC_RELAXED);
      if (number < limit_) return number;
    }
    return limit_;
  }

 private:
  const int64_t limit_;
  const int32_t hands_;
  // Not std::atomic, which would clear the hands that are not in use too.
  struct alignas(64) {
    int64_t number;
  } next_[kMostHands];
};

// A worker claims its next tasks early, so as to fetch the first one's arrays during its current
// one. Near the end it does not, since the claim could leave another worker idle.
struct TaskQueue {
  int64_t tasks;
  int32_t workers;
  int64_t per_claim = 1;
  int64_t first_short = 0;  // a long task gains nothing by an early claim
  // Otherwise workers do not contend for claims, and each meets the same arrays in every call.
  bool in_order = true;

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
    Dealer claims(ceil_div(tasks, per_claim), in_order ? 1 : workers);
    parallel_for(call, workers, workers, [&](int64_t, int32_t worker) {
      int64_t index = 0, claimed = 0;
      int32_t emptied = 0;
      const auto advance = [&](auto& step) {
        if (++index >= claimed) {
          index = claims.take(worker, emptied) * per_claim;
          if (index >= tasks || (claimed > 0 && call->interrupted(call))) return false;
          claimed = std::min(index + per_claim, tasks);
        }
        step = describe(index);
        return true;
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
