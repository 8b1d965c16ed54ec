// What CK's backward loop asks of us about each tile: its mask, terms, dropout and dbias.
#pragma once

// clang-format off: CK's headers depend on this order.
#include "shared/device/ck_config.hpp"
#include <ck_tile/ops/fmha/block/block_dropout.hpp>
// clang-format on

#include "backward/job.hpp"
#include "shared/device/adjust.hpp"
#include "shared/device/windows.hpp"

namespace fmha::ck::backward {

// CK's loop offers its hook for ALiBi each score of a tile in turn, and then asks its mask about
// the tile. The two work together here, so that all of a thread's scores are adjusted at once.
struct ScoreFinder {
  float** last;
  __device__ void update(float& score, int, int) const { *last = &score; }
};

template <typename Config>
struct Mask {
  using L = typename Config::ScoreLayout;
  static constexpr bool IsMasking = true;

  Range rows;  // that see the workgroup's keys
  const Adjuster<L, Config::kSpec.dtype, Config::kSpec.features()>& adjuster;
  float* const& last_score;

  // From a whole number of tiles, so that a row always meets the same thread.
  __device__ auto GetTileRangeAlongY(int, auto tile_rows, auto) const {
    return ck_tile::make_tuple(rows.is_empty() ? rows.end : rows.begin & -tile_rows(), rows.end);
  }

  __device__ bool IsOutOfBound(int, int) const { return false; }

  __device__ bool IsEdgeTile(int row, int key, auto tile_rows, auto tile_keys) const {
    const Place own = L::origin();
    adjuster.apply(last_score - (L::kCount - 1), {row, row + tile_rows}, {key, key + tile_keys},
                   row + own.row, key + own.column);
    return false;
  }
};

// Takes the gradient of each score from CK.
class ScoreGradients {
 public:
  ScoreGradients() = default;

  // `key_shift` takes a key to its column in the sums.
  __device__ ScoreGradients(const ScoreSums& sums, const Band& band, int sequence, int head,
                            int tile_rows, int key_shift)
      : buffer_((float*)address_in<float>(sums.array, wrapped(sequence, sums.array.shape[0]),
                                          wrapped(head, sums.array.shape[1])),
                sums.array.shape[2] * sums.array.shape[3]),
        row_stride_(sums.array.stride[2]),
        rows_(band.rows),
        keys_(band.keys),
        row_mask_(sums.wraps_rows ? tile_rows - 1 : -1),
        key_shift_(key_shift) {}

  // An addition past the buffer's end is dropped, as all are if the sums are absent.
  __device__ void store(float gradient, int row, int key) const {
    const int offset = (row & row_mask_) * row_stride_ + key + key_shift_;
    const bool counts = (row < rows_) & (key < keys_);
    Buffer(buffer_).atomic_add(counts ? offset : buffer_.buffer_size_, 0, true,
                               ck_tile::thread_buffer<float, 1>{gradient});
  }

 private:
  using Buffer = decltype(ck_tile::make_buffer_view<ck_tile::address_space_enum::global>(
      static_cast<float*>(nullptr), 0));

  __device__ static int wrapped(uint32_t index, uint32_t count) {
    return uniform(index % max(count, 1u));
  }

  Buffer buffer_;
  int row_stride_, rows_, keys_, row_mask_, key_shift_;
};

// Scales a tile of weights, and marks those that dropout takes with a minus sign, as CK expects.
class Dropper {
  using Generator = ck_tile::BlockDropoutBwd<true, false, /*stores the bytes*/ false>;

 public:
  static constexpr bool IsDropout = true;

  __device__ Dropper(const Job& job, int sequence, int head)
      : Dropper(job.dropout.loaded(), job.kept_scale, sequence, head) {}

  template <typename Product, bool>
  __device__ static int MakeRandvalDramWindow(const auto&, int) {
    return 0;
  }

  template <typename Product, typename Byte>
  __device__ void Run(int row, int key, auto& weights, int no_window) const {
    // Only rounding takes a weight above 1, but under a saturating bias it goes to infinity.
    for (float& weight : weights.thread_buf_.data) weight = (weight > 1 ? 1 : weight) * factor_;
    if (draws_) generator_.Run<Product, Byte>(row, key, weights, no_window);
  }

 private:
  __device__ Dropper(const Dropout& dropout, float kept_scale, int sequence, int head)
      : draws_(dropout.is_on() && dropout.threshold > 0),
        factor_(dropout.threshold > 0 ? kept_scale : -1),
        generator_(0, 0, 0, dropout.seed, dropout.stream(sequence, head), /*scale*/ 1,
                   /*the greatest byte that is kept*/ dropout.threshold - 1) {}

  bool draws_;
  float factor_;
  Generator generator_;
};

struct NoDropper : ck_tile::BlockDropoutBwd<false, false, false> {
  __device__ NoDropper(const Job&, int, int) {}
};

}  // namespace fmha::ck::backward
