// Which tiles of keys a job needs, and what each warpgroup must hide in them.
#pragma once

#include "device/masking.cuh"
#include "sm90/forward/layout.cuh"
#include "sm90/shared/packed_mask.cuh"

namespace fmha::cuda::sm90::forward {

// Lives in the loading warp, where lane g answers for warpgroup g. With a chart, tiles are numbered
// by their rank among those that it shows, in all but what `step` returns.
template <class L>
class JobTiles {
 public:
  FMHA_DEVICE JobTiles(const Params& params, const Job& job) : params_(params), job_(job) {
    const Problem& p = params.problem;
    const auto seen_by_any = [&](int first, int last) {
      if (last < first) return Keys{0, 0};
      return keys_seen_by_any(p, first + job.diagonal, last + job.diagonal, job.kv_len);
    };

    const Keys keys = seen_by_any(job.first_row, job.end_row - 1);
    first_key = keys.begin;
    begin_ = first_key / L::kKeys;
    end = keys.begin < keys.end ? (keys.end + L::kKeys - 1) / L::kKeys : 0;
    if constexpr (L::kSparse) begin_ = 0, end = job.line.shown();
    if constexpr (L::kSplits) {
      const int share = uint32_t(max(end - begin_, 0) + job.splits - 1) / job.splits;
      begin_ += job.split * share;
      end = min(begin_ + share, end);
    }
    if constexpr (kOutward) {
      const int nearest = position_of(job, job.end_row - 1).nearest_key() / L::kKeys;
      middle_ = max(min(nearest, end - 1), begin_);
    }

    const int first = job.first_row + lane() * kGroupRows,
              last = min(first + kGroupRows, job.end_row) - 1;
    any_ = seen_by_any(first, last);
    all_ = keys_seen_by_all(p, first + job.diagonal, last + job.diagonal, job.kv_len);
  }

  // These give `end` or more when no tile is left.
  FMHA_DEVICE int first() const { return kOutward ? middle_ : shown_from(begin_); }
  FMHA_DEVICE int after(int tile) const {
    if (!kOutward || tile > middle_) return shown_from(tile + 1);
    return tile > begin_ ? tile - 1 : middle_ + 1;
  }

  // At most this many are left, this one included.
  FMHA_DEVICE int left_from(int tile) const {
    return kOutward && tile <= middle_ ? end - middle_ + tile - begin_ : end - tile;
  }

  // The tile, and this warpgroup's flags for it. Call this for each in turn.
  FMHA_DEVICE uint32_t step(int tile) {
    if (!L::kSparse) return uint32_t(tile) << kTileShift | flags(tile);
    if (!rest_.left) rest_ = job_.line.rest_from(params_.chart, tile, min(lane(), L::kGroups - 1));
    const sparse::Sight sight = rest_.take(tile);
    const uint32_t found = sight.is_shown ? flags(sight.tile) : 0;
    const uint32_t broken = found & kMasked || (found && sight.is_broken) ? kEdge | kMasked : 0;
    return uint32_t(sight.tile) << kTileShift | found | broken;
  }

  int first_key, end;

 private:
  // ALiBi's scores fall with distance, so going outward from the diagonal keeps the maximum still.
  static constexpr bool kOutward = L::kOptions == Options::kAlibi;

  FMHA_DEVICE bool masked() const { return L::kHasMask && params_.mask.bits; }

  FMHA_DEVICE uint32_t flags(int tile) const {
    const int key = tile * L::kKeys;
    if (max(key, any_.begin) >= min(key + L::kKeys, any_.end)) return 0;
    const uint32_t edge = key < all_.begin || key + L::kKeys > all_.end ? kEdge : 0;

    if constexpr (kOutward) {
      const int row = job_.first_row + lane() * kGroupRows;
      const bool is_aside = key + L::kKeys <= position_of(job_, row).nearest_key() ||
                            key > position_of(job_, row + kGroupRows - 1).nearest_key();
      return kVisible | edge | (is_aside ? 0 : kDiagonal);
    }
    if (!masked()) return kVisible | edge;
    const uint32_t found = coverage(job_.first_row + lane() * kGroupRows, tile);
    return found & kSomeShown ? kVisible | edge | (found & kSomeHidden ? kMasked : 0) : 0;
  }

  // The first tile from this one on in which the mask shows something, or else `end`.
  FMHA_DEVICE int shown_from(int tile) const {
    if (!masked() || L::kSparse) return tile;
#pragma unroll 1
    for (; tile < end; tile += 32) {
      uint32_t found = 0;
#pragma unroll 1
      for (int block = 0; block < L::kGroups; ++block) {
        found |= coverage(job_.first_row + block * kGroupRows, tile + lane());
      }
      if (const unsigned shown = __ballot_sync(kAllLanes, found & kSomeShown))
        return tile + __ffs(shown) - 1;
    }
    return end;
  }

  FMHA_DEVICE uint32_t coverage(int row, int tile) const {
    static_assert(kCoverageRows == kGroupRows);
    if (L::kScheduled && !params_.mask.coverage) return kSomeShown | kSomeHidden;
    return coverage_of(params_.mask, plane_of(params_.mask, job_.sequence, job_.head), row, tile);
  }

  const Params& params_;
  const Job& job_;
  Keys any_, all_;
  sparse::RestOfWord rest_{};
  int begin_, middle_;
};

}  // namespace fmha::cuda::sm90::forward
