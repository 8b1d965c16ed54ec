// A mask or a bias summarised tile by tile, so that the heads that share it need not read the tiles
// that hide everything or change nothing. effects.hpp fills a summary in, and consults it.
#pragma once

#include "fmha/tensor.hpp"

namespace fmha::cpu {

// The dtypes that mask_bits reads.
constexpr fmha_dtypes kReadableMasks =
    only(FMHA_BOOL, FMHA_INT8, FMHA_INT16, FMHA_INT32, FMHA_INT64, FMHA_UINT8, FMHA_UINT16,
         FMHA_UINT32, FMHA_UINT64);

// What the array does in each tile of kSummaryRows by kKeysPerWord.
constexpr int kSummaryRows = 16, kKeysPerWord = 64;
enum Effect : uint8_t { kShows = 1, kAlters = 2 };
struct Summary {
  uint8_t* effects = nullptr;  // null where there is no summary
  int64_t shape[4] = {};       // in tiles; 1 on an axis that is broadcast
};

struct AttentionJob;
using SummariseBand = void(const AttentionJob&, const fmha_tensor&, const Summary&, int64_t band);

// Summarises the job's mask and bias, where that reads fewer pairs than a launch of so many
// multiply-adds has, or under batch invariance by the options alone. False when out of memory.
bool summarise(AttentionJob& job, SummariseBand* summarise_band, double multiply_adds);

}  // namespace fmha::cpu
