// The warp that keeps the ring full of k and v, and tells the consumers what each step is.
#pragma once

#include "device/chains.cuh"
#include "sm90/forward/bias.cuh"
#include "sm90/forward/tiles.cuh"
#include "sm90/shared/gather.cuh"

namespace fmha::cuda::sm90::forward {

// A tile comes in pieces of one box, each within a page. Each lane copies one piece. Unaligned
// rows take several such warps, which go through the same steps and share each tile's rows.
template <class L>
class Loader {
 public:
  FMHA_DEVICE Loader(const Params& params, typename L::Shared& shared, int warp)
      : params_(params),
        shared_(shared),
        warp_(warp),
        piece_row_(L::kAligned ? lane() * params.k.box_rows : 0) {}

  FMHA_DEVICE void run() {
    for (uint32_t number = 0;; ++number) {
      shared_.job_ready.wait(number);
      const Job& job = shared_.jobs[number % kJobsKept];
      if (job.end_row == 0) return step(job, kFirst | kStop, nothing());
      run_job(job);
    }
  }

 private:
  static FMHA_DEVICE Rows nothing() { return {-1, 0, 0, 0}; }
  // The next job is asked for this many tiles before the end, to hide the time it takes to come.
  static constexpr int kNotice = 2;

  FMHA_DEVICE void run_job(const Job& job) {
    const JobTiles<L> tiles(params_, job);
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
      step(job,
           any ? uint32_t(tile) << kTileShift | tiles.flags(tile) | place_in_job(number, last)
               : kFirst | kLast,
           any ? piece_of(job, kv_head, tile * L::kKeys + piece_row_, tiles.first_key) : nothing());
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

  FMHA_DEVICE Rows piece_of(const Job& job, int head, int key, int first_key) const {
    const Problem& p = params_.problem;
    if (!L::kAligned || !present(p.page_table)) {
      return {present(p.seqstart_k) ? 0 : job.sequence, head, job.k_start + key, job.kv_len - key};
    }
    // Pages left of the window may be anyone's.
    if (piece_row_ >= L::kKeys || key >= job.kv_len || key + params_.k.box_rows <= first_key)
      return {};
    const uint32_t page_size = p.k.shape[2];
    return {int(page_of(p, job.sequence, key / page_size)), head, int(key % page_size),
            job.kv_len - key};
  }

  FMHA_DEVICE void step(const Job& job, uint32_t order, Rows piece) {
    const auto k_slot = cursor_.advance();
    shared_.ring.wait_until_free(k_slot);
    if (warp_ == 0 && lane() < L::kGroups) shared_.steps[k_slot.slot][lane()] = order;
    if constexpr (L::kAligned) {
      fill<L::kHeldD, L::kDepth>(k_slot.slot, params_.k, piece, L::first_channel(L::kD));
    } else {
      gather<L::kHeldD>(k_slot.slot, params_.problem.k, params_.piece_bytes.k, piece,
                        L::first_channel(L::kD));
    }

    const auto v_slot = cursor_.advance();
    shared_.ring.wait_until_free(v_slot);
    if constexpr (L::kAligned) {
      fill<L::kHeldDv, kPanelChannels>(v_slot.slot, params_.v, previous_, L::first_channel(L::kDv));
    } else {
      gather<L::kHeldDv>(v_slot.slot, params_.problem.v, params_.piece_bytes.v, previous_,
                         L::first_channel(L::kDv));
    }
    previous_ = piece;
    if constexpr (L::kCopiesBias)
      load_bias<L>(params_, shared_, bias_cursor_.advance(), job, order);
  }

  template <int kChannels, int kPanel>
  FMHA_DEVICE void fill(int slot, const RowMap& map, Rows piece, int first_channel) {
    Barrier& filled = shared_.ring.filled[slot];
    const bool any = piece.batch != nothing().batch;
    __syncwarp();
    if (lane() == 0) filled.arrive_expecting(any ? 2 * L::kKeys * kChannels : 0);
    if (kEveryLaneArrives && lane() > 0) filled.arrive();
    if (any && piece_row_ < L::kKeys) {
      const uint32_t to = shared_address(shared_.tiles[slot]) + 2 * piece_row_ * kPanel;
      const Coordinates at(map, piece);
#pragma unroll
      for (int channel = 0; channel < kChannels; channel += kPanel) {
        load_panel(map, at, first_channel + channel, to + 2 * L::kKeys * channel, filled);
      }
    }
    __syncwarp();
  }

  template <int kChannels>
  FMHA_DEVICE void gather(int slot, const fmha_tensor& t, int piece_bytes, Rows rows,
                          int first_channel) {
    if (rows.batch != nothing().batch) {
      LooseRows(t, piece_bytes, rows, first_channel)
          .load<L::kKeys, kChannels / kPanelChannels>(shared_address(shared_.tiles[slot]),
                                                      {warp_, L::kLoaders});
    }
    arrive_when_loaded(shared_.ring.filled[slot]);
  }

  const Params& params_;
  typename L::Shared& shared_;
  const int warp_, piece_row_;
  Cursor<L::kSlots> cursor_;
  Cursor<kBiasSlots> bias_cursor_;
  Rows previous_ = nothing();
};

}  // namespace fmha::cuda::sm90::forward
