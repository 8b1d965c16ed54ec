// Which instruction sets this processor and its operating system can run.
#pragma once

#include "fmha/status.h"

namespace fmha::cpu {

enum class Isa { baseline, neon, avx2, avx512, avx512bf16, amx };

bool can_run(Isa isa, fmha_message* why);

}  // namespace fmha::cpu
