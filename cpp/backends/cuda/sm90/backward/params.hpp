// What the host passes to a Hopper backward kernel.
#pragma once

#include "gradients/params.hpp"
#include "sm90/shared/row_map.hpp"

namespace fmha::cuda::sm90::backward {

// Which of a token's two rows: that in q or k, or that in dout or v.
enum Side { kScoreSide, kValueSide };

enum Result : int8_t { kDk = kScoreSide, kDv = kValueSide, kDq, kNoMore };

struct Params {
  RowMap own[2], streamed[2];  // by Side
  RowMap results[3];           // by Result, where couriers take them
  gradients::Pass pass;
  gradients::Sweep sweep;
  uint32_t wanted;  // a bit for each Result
  float score_per_offset;
  int32_t follows_sweep;  // which has waited for all that this one needs
};
// Larger parameters need driver 530, and a CUDA 12 build must load on 525. There a RowMap takes 192
// bytes.
static_assert(7 * 192 + sizeof(gradients::SweepParams) + 3 * 4 <= 4096);

// What a block does with a job.
enum class Method {
  kAllGradients,  // each warpgroup owns 64 keys, and the two share dq's product
  // Wider heads leave no registers for that, and take two sweeps.
  kKeyGradients,  // both own the same 64 keys: one has dv, and the other dk
  kRowGradients,  // each owns 64 rows, and has their dq
};

}  // namespace fmha::cuda::sm90::backward
