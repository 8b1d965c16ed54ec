// Which instruction sets this processor and its operating system can run, and how fast.
#pragma once

#include "fmha/status.h"

namespace fmha::cpu {

enum class Isa { baseline, neon, avx2, avx512, avx512bf16, amx };

bool can_run(Isa isa, fmha_message* why);

extern const bool has_slow_bfloat16_dots;
// Up to this size, a plain stream of loads comes as fast as one that is fetched ahead.
extern const double most_bytes_unaided;

// Roughly, in a core's long products. Only the ratios matter.
inline int multiply_adds_per_cycle(Isa isa) {
  switch (isa) {
    case Isa::baseline: return 4;
    case Isa::neon: return 8;
    case Isa::avx2: return 16;
    case Isa::avx512: return 32;
    case Isa::avx512bf16: return has_slow_bfloat16_dots ? 20 : 64;
    case Isa::amx: return 100;
  }
  __builtin_unreachable();
}

}  // namespace fmha::cpu
