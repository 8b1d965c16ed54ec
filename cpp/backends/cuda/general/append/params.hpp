// What the host passes to an append kernel.
#pragma once

#include "device/divisor.hpp"

namespace fmha::cuda::general::append {

constexpr int kThreads = 128;
// The channels that a thread takes together, where every array allows.
constexpr int kWidePiece = 8;

// A token's rows are those of its heads in q, then in k, then in v.
struct Params {
  fmha_append p;
  Divisor tokens, blocks_per_token;
  int32_t team;  // the lanes that share a row: a power of two
  int32_t writes_scales;
};

}  // namespace fmha::cuda::general::append
