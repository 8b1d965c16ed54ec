// The parts of a merge problem.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>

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

using RowAxes = std::array<int, 3>;

// The sequence, head and row axes, from the slowest in memory to the fastest. Kernels walk the
// output in this order, so that neighbouring rows are taken together in any layout.
inline RowAxes row_axes_in_order(const fmha_tensor& t) {
  const auto step = [&](int axis) {
    return t.shape[axis] == 1 ? INT64_MAX : std::abs(t.stride[axis]);
  };
  RowAxes axes{0, 1, 2};
  std::ranges::sort(axes, std::ranges::greater{}, step);
  return axes;
}

}  // namespace fmha
