// The shape of one attention kernel, and what its warps share.
//
// A job is one head's run of query rows, 64 for each consumer warpgroup, with all their keys or
// one split of them. A step is one tile of keys. Steps follow each other without a pause, from one
// job into the next: each brings a tile of k, and the tile of v that belongs to the step before.
#pragma once

#include "device/alibi.cuh"
#include "sm90/forward/params.hpp"
#include "sm90/shared/products.cuh"
#include "sparse/chart.cuh"

namespace fmha::cuda::sm90::forward {

struct alignas(16) Job {
  int sequence, head, first_row, end_row;  // no rows: there are no more jobs
  int q_start, k_start, kv_len, diagonal;
  int split, splits;
  uint32_t first_partial;    // of row 0
  float scale, value_scale;  // in an fp8 kernel
  sparse::LineReader line;   // in a sparse one
};

// What one warpgroup is to do with a tile of keys.
enum StepFlag : uint32_t {
  kFirst = 1,  // of a job
  kLast = 2,
  kVisible = 4,         // some row sees some key
  kEdge = 8,            // the window, the length or the ranges hide some
  kMasked = 16,         // the mask may hide some
  kDiagonal = kMasked,  // in an ALiBi kernel, which has no mask: some row's nearest key is here
  kStop = 32,
  kTakeBack = 64,   // first, the earlier chains join the accumulator
  kSetAside = 128,  // then it is emptied for the next chain
};
constexpr int kTileShift = 8;

// Warps are never this many jobs apart, since every job takes two slots of the ring.
constexpr int kJobsKept = 16;

constexpr int kBiasSlots = 2;

// The score options that a kernel has code for.
enum class Options { kNone, kAll, kSoftcap, kAlibi, kBias };

// recipe.py chooses the numbers.
struct Shape {
  int blocks;         // that share a job's channels: 1 or 2
  int d, dv;          // in one block
  int groups;         // consumer warpgroups
  int keys, depth;    // a tile's rows, and the channels in a panel of q or k
  int slots;          // tiles in the ring
  int staged;         // panels of output that each warp can hold in shared memory
  int staging_bytes;  // for those, or for a step's exchange
  int early_scores;   // how many of a thread's scores are exponentiated under the product with v
  bool q_in_registers;
  Options options;
  bool dropout;
  bool splits;     // if so, it leaves its results to be combined
  bool scheduled;  // then only for the jobs that are split: see schedule/queue.hpp
  bool by_rows;    // warps copy aligned keys and values, so that pages may have any size
  bool aligned;    // if not, warps copy the rows in place of the copy engine
  bool sparse;     // see sparse/chart.hpp
};

template <class Element, Shape kShape>
struct Layout {
  using T = Element;
  static constexpr bool kFp8 = sizeof(T) == 1;
  using Out = std::conditional_t<kFp8, BFloat16, T>;
  // The channels of q and k, and those in shared memory, count in units of 16 bits.
  static constexpr int kD = kShape.d >> kFp8, kDv = kShape.dv, kGroups = kShape.groups;
  static constexpr int kKeys = kShape.keys, kDepth = kShape.depth, kSlots = kShape.slots;
  static constexpr int kStaged = kShape.staged, kEarlyScores = kShape.early_scores;
  static constexpr bool kQInRegisters = kShape.q_in_registers;
  static constexpr Options kOptions = kShape.options;
  static constexpr bool kAllOptions = kOptions == Options::kAll;
  static constexpr bool kHasAlibi = kAllOptions || kOptions == Options::kAlibi;
  static constexpr bool kCopiesBias = kOptions == Options::kBias;
  static constexpr bool kHasBias = kAllOptions || kCopiesBias;
  static constexpr bool kHasMask = kOptions != Options::kAlibi;
  static constexpr bool kDropout = kShape.dropout, kAligned = kShape.aligned;
  static constexpr bool kSplits = kShape.splits, kScheduled = kShape.scheduled;
  static constexpr bool kByRows = kShape.by_rows, kByEngine = kAligned && !kByRows;
  static constexpr bool kSparse = kShape.sparse;
  static constexpr int kBlocks = kShape.blocks;
  // Each copy takes a warp some time to start, so small pages need several.
  static constexpr int kLoaders = !kAligned || (kScheduled && !kFp8) ? 3 : 1;
  // Shared memory holds whole panels, of which the products may use a part.
  static constexpr int kHeldD = (kD + kDepth - 1) / kDepth * kDepth;
  static constexpr int kHeldDv =
      ((kDv >> kFp8) + kPanelChannels - 1) / kPanelChannels * kPanelChannels;
  static constexpr int kSlotBytes = 2 * kKeys * (kHeldD > kHeldDv ? kHeldD : kHeldDv);
  static constexpr int kStagingBytes = kShape.staging_bytes;
  static_assert(kSlots <= kJobsKept / 2);

  struct BiasTiles {
    uint8_t bias[kBiasSlots][kGroups][2 * kGroupRows * kKeys];
  };
  struct NoBiasTiles {};

  struct Shared : std::conditional_t<kCopiesBias, BiasTiles, NoBiasTiles> {
    uint8_t q[kGroups][2 * kGroupRows * kHeldD];
    uint8_t tiles[kSlots][kSlotBytes];
    uint8_t staging[4 * kGroups][kStagingBytes];
    uint32_t ones[kFp8 ? 256 : 4];  // see fp8_loop.cuh
    Job jobs[kJobsKept];
    uint32_t steps[kSlots][kGroups];  // tile << kTileShift | flags

    Ring<kSlots> ring;
    Ring<kBiasSlots> bias_ring;
    Barrier q_filled[kGroups], q_drained[kGroups];
    Barrier job_wanted, job_ready;
    Barrier delivered[4 * kGroups], collected[4 * kGroups];  // see exchange.cuh
    Barrier turned[kSlots];                                  // see transposer.cuh
  };

  // Of those that this block takes, if it takes `channels`.
  static FMHA_DEVICE int first_channel(int channels) {
    return kBlocks > 1 ? cluster_rank() * channels : 0;
  }
};

FMHA_DEVICE RowPosition position_of(const Job& job, int row) {
  return {row + job.diagonal, job.kv_len};
}

// The rows of q or out from `row` to the job's end.
FMHA_DEVICE Rows query_rows(const Problem& p, const Job& job, int row) {
  return {present(p.seqstart_q) ? 0 : job.sequence, job.head, job.q_start + row, job.end_row - row};
}

}  // namespace fmha::cuda::sm90::forward
