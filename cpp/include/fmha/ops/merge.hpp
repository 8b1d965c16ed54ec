// The parts of a merge problem.
#pragma once

#include "fmha/tensor.hpp"

namespace fmha {

struct MergePart {
  const fmha_tensor &out, &lse;
};

FMHA_INLINE int64_t part_count(const fmha_problem& problem) {
  return 1 + problem.later_item_count / 2;
}

FMHA_INLINE MergePart part_of(const fmha_problem& problem, int64_t part) {
  if (part == 0) return {problem.merge.outs, problem.merge.lses};
  return {problem.later_items[2 * part - 2], problem.later_items[2 * part - 1]};
}

}  // namespace fmha
