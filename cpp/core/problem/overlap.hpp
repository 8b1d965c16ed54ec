// Whether strided arrays share bytes. Views that interleave without touching do not.
#pragma once

#include "arguments.hpp"

namespace fmha {

// Both answer true for the rare strides that would take long to decide.
bool overlaps(const Array& a, const Array& b);
bool overlaps_itself(const Array& array);

}  // namespace fmha
