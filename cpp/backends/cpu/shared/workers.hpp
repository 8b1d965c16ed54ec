// Sharing a launch among threads.
#pragma once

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

}  // namespace fmha::cpu
