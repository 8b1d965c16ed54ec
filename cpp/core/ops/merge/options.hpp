// Merge's scalar options, as a caller gives them.
#pragma once

#include "ops/attention/layout.hpp"

namespace fmha::merge {

struct Options {
  attention::Layout layout = attention::Layout::bhsd;
};

}  // namespace fmha::merge
