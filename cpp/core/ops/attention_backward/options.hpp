// The backward pass's scalar options, as a caller gives them.
#pragma once

#include "ops/attention/options.hpp"

namespace fmha::attention_backward {

struct Options {
  attention::Options forward;  // comes first: attention's steps read it
  Rows wanted = 0;             // of the results
  bool deterministic = true;
};

}  // namespace fmha::attention_backward
