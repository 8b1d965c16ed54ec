// What the host knows of a forward attention kernel.
#pragma once

#include "shared/compiled.hpp"
#include "shared/scores.hpp"

namespace fmha::ck::forward {

enum class Pipeline { qr, qr_async };

// One entry of the manifest, for one arch.
struct Spec {
  fmha_dtype dtype;
  Pipeline pipeline;
  Scores scores;
  int head_dim;
  int alignment;  // elements in one load or store, which rows and their lengths must allow
  int rows, keys, depth;
  int wave_rows;
};

struct Instance {
  Spec spec;
  CompiledKernel kernel;
};

Rate rate;
Run run;

}  // namespace fmha::ck::forward
