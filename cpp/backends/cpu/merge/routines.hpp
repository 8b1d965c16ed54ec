// Merge's part of a variant.
#pragma once

#include "merge/weighted_sum.hpp"

namespace fmha::cpu::FMHA_VARIANT {

inline void run_merge(const MergeJob& job, const MergeBlock& block, char* workspace) {
  Arena arena(workspace);
  WeightedSum(job, arena).run(block);
}

extern constexpr MergeRoutines kMergeRoutines{
    .workspace_bytes = workspace_bytes<WeightedSum>,
    .run = run_merge,
};

}  // namespace fmha::cpu::FMHA_VARIANT
