#pragma once

#include "fmha/runtime.h"

namespace fmha::ck {

const fmha_runtime* hip_runtime();

}  // namespace fmha::ck
