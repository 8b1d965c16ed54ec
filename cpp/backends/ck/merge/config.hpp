// The merge kernel's shape and its argument.
#pragma once

#include "fmha/tensor.hpp"

namespace fmha::ck::merge {

constexpr fmha_dtypes kValueDtypes = only(FMHA_FLOAT16, FMHA_BFLOAT16, FMHA_FLOAT32);

// A thread merges one piece of a row, in loads and stores of this size where the array allows.
constexpr int kPieceChannels = 8, kWideBytes = 16;

FMHA_INLINE uint32_t pieces_in(uint32_t channels) { return ceil_div(channels, kPieceChannels); }

// An array whose first three axes are in the order of the job's `shape`.
struct View {
  void* data;
  int64_t stride[4];
  fmha_dtype dtype;
  bool wide;  // its channels are adjacent, and its rows start on multiples of kWideBytes
};

struct Part {
  View out, lse;
};

struct Job {
  // Up to so many parts travel in the argument. More are all uploaded.
  static constexpr int kHeldParts = 16;

  uint32_t shape[3];  // of the rows, the fastest axis last
  uint32_t channels;
  uint32_t part_count;
  Part result;
  Part held[kHeldParts];
  const Part* uploaded;  // or null
};

struct Config {
  static constexpr int kThreads = 256, kOccupancy = 1;
  static_assert(kThreads * kPieceChannels >= FMHA_MAX_HEAD_DIM);
  using Argument = Job;

  // A workgroup takes as many whole rows as it has threads for.
  FMHA_INLINE static uint32_t rows_each(uint32_t channels) {
    return kThreads / pieces_in(channels);
  }
};

}  // namespace fmha::ck::merge
