// What the host knows of the merge kernel.
#pragma once

#include "shared/compiled.hpp"

namespace fmha::ck::merge {

struct Instance {
  EntryPoint entry;
};

Rate rate;
Run run;

}  // namespace fmha::ck::merge
