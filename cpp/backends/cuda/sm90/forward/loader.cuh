// The warp that keeps the ring full of k and v, and tells the consumers what each step is.
#pragma once

#include "device/chains.cuh"
#include "sm90/forward/bias.cuh"
#include "sm90/forward/tiles.cuh"
#include "sm90/shared/pages.cuh"

namespace fmha::cuda::sm90::forward {

// A tile comes in pieces of one box, each within a page, or of one row. Each lane finds its own.
// Where there are several such warps, they go through the same steps and share each tile's rows.
template <class L>
class Loader {
 public:
  FMHA_DEVICE Loader(const Params& params, typename L::Shared& shared, int warp)
      : params_(params),
        shared_(shared),
        warp_(warp),
        piece_row_(L::kByEngine ? (lane() * L::kLoaders + warp) * params.k.box_rows : 0) {}

  FMHA_DEVICE void run() {
    for (uint32_t number = 0;; ++number) {
      shared_.job_ready.wait(number);
      const Job& job = shared_.jobs[number % kJobsKept];
      if (job.end_row == 0) return step(job, kFirst | kStop, {});
      run_job(job);
    }
  }

 private:
  using Gatherer = RowGatherer<L::kKeys, L::kLoaders>;
  static constexpr int kOwnPieces = L::kByRows ? Gatherer::kOwn : 1;
  struct Pieces {
    Rows at[kOwnPieces] = {{-1, 0, 0, 0}};

    FMHA_DEVICE bool any() const { return at[0].batch >= 0; }
  };

  // The next job is asked for this many tiles before the end, to hide the time it takes to come.
  static constexpr int kNotice = 2;

  FMHA_DEVICE void run_job(const Job& job) {
    JobTiles<L> tiles(params_, job);
    const int kv_head = job.head / params_.problem.heads_per_kv_head;
    int tile = tiles.first();
    bool asked = false;
    for (uint32_t number = 0;; ++number) {
      const int next = tiles.after(tile);
      if (!asked && tiles.left_from(next) < kNotice) {
        if (lane() == 0) shared_.job_wanted.arrive();
        asked = true;
      }
      const bool any = tile < tiles.end, last = next >= tiles.end;
      const uint32_t order = any ? tiles.step(tile) | place_in_job(number, last) : kFirst | kLast;
      const KeyRun keys{job.sequence, kv_head, job.k_start, {tiles.first_key, job.kv_len}};
      step(job, order, any ? pieces_of(keys, order >> kTileShift) : Pieces{});
      if (last) return;
      tile = next;
    }
  }

  static FMHA_DEVICE uint32_t place_in_job(uint32_t step, bool last) {
    constexpr uint32_t kChain = kChainTerms<typename L::T> / L::kKeys;
    if (step == 0) return last ? kFirst | kLast : kFirst;
    const uint32_t earlier = step > kChain ? kTakeBack : 0;
    return last ? kLast | earlier : step % kChain == 0 ? kSetAside | earlier : 0;
  }

  FMHA_DEVICE Pieces pieces_of(const KeyRun& run, int tile) const {
    const Problem& p = params_.problem;
    Pieces pieces;
    if constexpr (L::kByRows) {
#pragma unroll
      for (int i = 0; i < kOwnPieces; ++i) {
        pieces.at[i] = box_in_pages(p, run, tile * L::kKeys + Gatherer(warp_).own_row(i), 1);
      }
    } else if constexpr (L::kAligned) {
      const int key = tile * L::kKeys + piece_row_;
      pieces.at[0] = piece_row_ < L::kKeys ? box_of(p, run, key, params_.k.box_rows) : Rows{};
    } else {
      pieces.at[0] = keys_in_a_row(p, run, tile * L::kKeys);
    }
    return pieces;
  }

  FMHA_DEVICE void step(const Job& job, uint32_t order, const Pieces& pieces) {
    const Problem& p = params_.problem;
    const int k_slot = claim_slot(order, true);
    if constexpr (L::kByEngine) {
      fill<L::kHeldD, L::kDepth>(k_slot, params_.k, pieces, L::first_channel(L::kD));
    } else {
      gather<L::kHeldD>(k_slot, p.k, params_.piece_bytes.k, pieces, L::first_channel(L::kD));
    }

    const int v_slot = claim_slot(order, L::kFp8);
    if constexpr (L::kByEngine) {
      fill<L::kHeldDv, kPanelChannels>(v_slot, params_.v, previous_, L::first_channel(L::kDv));
    } else {
      gather<L::kHeldDv>(v_slot, p.v, params_.piece_bytes.v, previous_, L::first_channel(L::kDv));
    }
    previous_ = pieces;
    if constexpr (L::kCopiesBias)
      load_bias<L>(params_, shared_, bias_cursor_.advance(), job, order);
  }

  FMHA_DEVICE int claim_slot(uint32_t order, bool posts_order) {
    const auto at = cursor_.advance();
    shared_.ring.wait_until_free(at);
    if (posts_order && warp_ == 0 && lane() < L::kGroups) shared_.steps[at.slot][lane()] = order;
    return at.slot;
  }

  template <int kChannels, int kPanel>
  FMHA_DEVICE void fill(int slot, const RowMap& map, const Pieces& pieces, int first_channel) {
    Barrier& filled = shared_.ring.filled[slot];
    __syncwarp();
    if (lane() == 0)
      filled.arrive_expecting(pieces.any() && warp_ == 0 ? 2 * L::kKeys * kChannels : 0);
    if (kEveryLaneArrives && lane() > 0) filled.arrive();
    const int boxes = __popc(__ballot_sync(kAllLanes, pieces.any() && piece_row_ < L::kKeys));
    for_boxes(Coordinates(map, pieces.at[0]), boxes, [&](Coordinates at, int i) {
      const int row = (i * L::kLoaders + warp_) * map.box_rows;
      const uint32_t to = shared_address(shared_.tiles[slot]) + 2 * row * kPanel;
#pragma unroll
      for (int channel = 0; channel < kChannels; channel += kPanel) {
        load_panel(map, at, first_channel + channel, to + 2 * L::kKeys * channel, filled);
      }
    });
    __syncwarp();
  }

  template <int kChannels>
  FMHA_DEVICE void gather(int slot, const fmha_tensor& t, int piece_bytes, const Pieces& pieces,
                          int first_channel) {
    constexpr int kPanels = kChannels / kPanelChannels;
    const uint32_t to = shared_address(shared_.tiles[slot]);
    if constexpr (L::kByRows) {
      const bool is_whole = pieces.at[0].count > 0 && pieces.at[kOwnPieces - 1].count > 0;
      if (__all_sync(kAllLanes, is_whole && params_.has_short_offsets)) [[likely]] {
        Gatherer(warp_).template load_whole<kPanels>(to, t, pieces.at, 0);
      } else if (pieces.any()) {
        Gatherer(warp_).template load<kPanels>(to, t, pieces.at, 0);
      }
    } else if (pieces.any()) {
      LooseRows(t, piece_bytes, pieces.at[0], first_channel)
          .load<L::kKeys, kPanels>(to, {warp_, L::kLoaders});
    }
    arrive_when_loaded(shared_.ring.filled[slot]);
  }

  const Params& params_;
  typename L::Shared& shared_;
  const int warp_, piece_row_;
  Cursor<L::kSlots> cursor_;
  Cursor<kBiasSlots> bias_cursor_;
  Pieces previous_;
};

}  // namespace fmha::cuda::sm90::forward
