// A mask or a bias summarised tile by tile, so that the heads that share it need not read the tiles
// that hide everything or change nothing. effects.hpp fills a summary in, and consults it.
#pragma once

#include "fmha/tensor.hpp"

namespace fmha::cpu {

// The dtypes that mask_bits reads.
constexpr fmha_dtypes kReadableMasks =
    only(FMHA_BOOL, FMHA_INT8, FMHA_INT16, FMHA_INT32, FMHA_INT64, FMHA_UINT8, FMHA_UINT16,
         FMHA_UINT32, FMHA_UINT64);

constexpr int kKeysPerWord = 64;
enum Effect : uint8_t { kShows = 1, kAlters = 2 };

// What the array does in each tile.
struct Summary {
  uint8_t* effects = nullptr;  // null where there is no summary
  int64_t shape[4] = {};       // in tiles; 1 on an axis that is broadcast
  // What an entry of the array stands for, and a tile: as many whole entries as fit in
  // kSummaryTile, or else one.
  fmha_block entry = {}, tile = {};
};
constexpr fmha_block kSummaryTile{16, kKeysPerWord};

struct AttentionJob;
using SummariseBand = void(const AttentionJob&, const fmha_tensor&, const Summary&, int64_t band);

// Summarises the job's mask and bias, where that reads fewer entries than a launch of so many
// multiply-adds has pairs, or under batch invariance by the options alone. Without tiled tasks,
// only a mask of blocks. False when out of memory.
bool summarise(AttentionJob& job, SummariseBand* summarise_band, double multiply_adds,
               bool has_tiled_tasks);

}  // namespace fmha::cpu
