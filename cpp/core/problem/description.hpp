// What validation makes of a call's arguments.
#pragma once

#include <forward_list>

#include "problem.hpp"

namespace fmha {

// All that follows from shapes, strides, dtypes and options, so a plan keeps it.
struct Description {
  struct Result {
    Array fresh;  // as it is to be allocated, unless the caller gives one
    AxisMap axes;
  };

  Problem problem;
  Result results[max_results];

  const Result& result(int row) const { return results[row - problem.signature().first_result()]; }

  // Says that the call has this result. Its tensor is filled in when the call is bound.
  void add_result(int row, const Result& result) {
    results[row - problem.signature().first_result()] = result;
    problem.include(row);
  }
};

// A description, completed with one call's addresses.
struct Checked : Description {
  Checked() {}  // as for Arguments

  Place home;  // see home_of
  // If so, a run that fails cannot be repeated.
  bool overwrites_input = false;
  std::forward_list<std::vector<int32_t>> converted_indices;
};

}  // namespace fmha
