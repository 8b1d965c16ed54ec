// The warpgroup that takes jobs from the schedule, and brings their queries and keys.
#pragma once

#include "schedule/jobs.cuh"
#include "sm90/latent/layout.cuh"
#include "sm90/shared/pages.cuh"

namespace fmha::cuda::sm90::latent {

class Loader {
 public:
  FMHA_DEVICE Loader(const Params& params, Shared& shared, int warp)
      : params_(params), p_(params.shared.problem), shared_(shared), warp_(warp) {}

  FMHA_DEVICE void run() {
    for (uint32_t number = 0;; ++number) {
      Work& work = shared_.works[number % kJobsKept];
      if (warp_ == 0) schedule::take_job(params_.shared, number == 0, work);
      meet<1>(kLoadersMeet);
      shared_.q_drained.wait(number - 1);
      if (work.splits > 0) load_queries(work);
      arrive_when_loaded(shared_.q_filled);
      if (work.splits == 0) return;
      const KeyRun run{work.sequence, work.kv_head, work.kv_start, work.keys};
      const Keys keys = tiled_keys(work);
#pragma unroll 1
      for (int key = keys.begin; key < keys.end; key += kKeys) load_keys(run, key);
    }
  }

 private:
  FMHA_DEVICE int own_row() const { return RowGatherer<kRows, 4>(warp_).own_row(0); }

  template <int kCount>
  FMHA_DEVICE void gather(uint8_t (&to)[kPanels][kPanelBytes], int panel, const fmha_tensor& t,
                          Rows own) {
    RowGatherer<kRows, 4>(warp_).load<kCount>(shared_address(to[panel]), t, {own},
                                              panel * kPanelChannels);
  }

  FMHA_DEVICE void load_queries(const Work& work) {
    const auto [head, index] = work.row(params_.shared.partition, own_row());
    gather<kPanels>(shared_.q, 0, p_.q,
                    {int(work.q.batch), head, int(work.q.start) + index, work.rows - own_row()});
  }

  FMHA_DEVICE void load_keys(const KeyRun& run, int key) {
    const auto at = cursor_.advance();
    auto& tile = shared_.tiles[at.slot];
    const int rows = params_.copies_rows ? 1 : params_.k.box_rows;
    const int first = params_.copies_rows ? own_row() : lane() * rows;
    const int boxes = __popc(__ballot_sync(kAllLanes, first < kKeys));
    const Rows box = first < kKeys ? box_of(p_, run, key + first, rows) : Rows{};
    const Coordinates own(params_.k, box);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Barrier& filled = shared_.halves[half].filled[at.slot];
      shared_.halves[half].wait_until_free(at);
      if (params_.copies_rows) {
        gather<kHalfPanels>(tile, half * kHalfPanels, p_.k, box);
        if (half == 0) gather<1>(tile, kPanels - 1, p_.k, box);
        arrive_when_loaded(filled);
        continue;
      }
      threadIdx.x == 0 ? filled.arrive_expecting((kHalfPanels + !half) * kPanelBytes)
                       : filled.arrive();
      for_boxes(own, boxes, [&](Coordinates from, int i) {
        const auto load = [&](int panel) {
          load_panel(params_.k, from, panel * kPanelChannels,
                     shared_address(tile[panel]) + i * rows * kPanelRowBytes, filled);
        };
        load(half * kHalfPanels + warp_);
        if (half == 0 && warp_ == 3) load(kPanels - 1);
      });
    }
  }

  const Params& params_;
  const Problem& p_;
  Shared& shared_;
  const int warp_;
  Cursor<2> cursor_;
};

}  // namespace fmha::cuda::sm90::latent
