// The softmax over the parts' LSEs, for a block of rows with one in each lane.
#pragma once

#include "merge/job.hpp"
#include "shared/arena.hpp"
#include "simd/fetch.hpp"
#include "simd/functions.hpp"

namespace fmha::cpu::FMHA_VARIANT {

FMHA_INLINE char* address_of(const fmha_tensor& t, const MergeBlock& block) {
  return address_of(t, block.first[0], block.first[1], block.first[2]);
}

FMHA_INLINE int64_t pitch_of(const fmha_tensor& t, int axis) {
  return t.stride[axis] * element_size(t.dtype);
}

class PartWeights {
 public:
  // In place of the weight of a part whose LSE is -inf. A weight of 0 would pass on its NaNs.
  static constexpr Real kIgnored = -1;
  static FMHA_INLINE bool is_ignored(Real weight) { return weight < 0; }

  PartWeights(const MergeJob& job, Arena& arena)
      : job_(job),
        pitch_(pitch_for(job.most_rows + kLanes)),
        weights_(arena.take(job.parts * pitch_)),
        lse_(arena.take(pitch_)) {}

  // Also writes the block's LSE.
  void compute(const MergeBlock& block) {
    const Lines lines = lines_of(block);
    for (int64_t part = 0; part < job_.parts; ++part) {
      read(part_of(job_.problem, part).lse, block, lines, weights_ + part * pitch_);
    }
    for (int row = 0; row < lines.count * lines.length; row += kLanes) {
      store(lse_ + row, normalise(weights_ + row));
    }
    write(job_.problem.merge.lse, block, lines);
  }

  // The first part's weight for the first row of a run.
  const Real* of_run(int run) const { return weights_ + run * run_step_; }
  int row_step() const { return row_step_; }
  int pitch() const { return pitch_; }  // from one part's weight to the next's

 private:
  // The block's rows in the LSEs' own order, which in "bshd" is not the output's.
  struct Lines {
    int along, across, count, length;
  };

  Lines lines_of(const MergeBlock& block) {
    if (job_.problem.merge.lses.stride[job_.across] == 1 && block.runs > 1) {
      run_step_ = 1, row_step_ = block.runs;
      return {.along = job_.across,
              .across = job_.along,
              .count = block.run_length,
              .length = block.runs};
    }
    run_step_ = block.run_length, row_step_ = 1;
    return {.along = job_.along,
            .across = job_.across,
            .count = block.runs,
            .length = block.run_length};
  }

  static void read(const fmha_tensor& lse, const MergeBlock& block, Lines lines, Real* to) {
    const RowFormat format{lse.dtype, lines.length, lse.stride[lines.along]};
    const char* const first = address_of(lse, block);
    const int64_t pitch = pitch_of(lse, lines.across);
    for (int i = 1; i < lines.count; ++i) fetch(first + i * pitch, bytes_to_fetch(format));
    for (int i = 0; i < lines.count; ++i)
      read_any_row(format, first + i * pitch, to + i * lines.length);
    store(to + lines.count * lines.length, Vec{});
  }

  void write(const fmha_tensor& lse, const MergeBlock& block, Lines lines) const {
    const RowFormat format{lse.dtype, lines.length, lse.stride[lines.along]};
    with_narrower_element(lse.dtype, [&]<class Element>() {
      char* line = address_of(lse, block);
      for (int i = 0; i < lines.count; ++i, line += pitch_of(lse, lines.across)) {
        for (int j = 0; j < lines.length; j += kLanes) {
          const Vec value = load(lse_ + i * lines.length + j);
          write_vector<Element>(format, line, j, clamp_finite(value, kLargestOf<Element>));
        }
      }
    });
  }

  // Turns the LSEs of one vector of rows into weights, and returns their own LSE.
  FMHA_INLINE Vec normalise(Real* first) const {
    Real* const end = first + job_.parts * pitch_;
    Vec maximum = splat(-kLargest), sum{};
    for (Real* part = first; part < end; part += pitch_) maximum = max(load(part), maximum);
    for (Real* part = first; part < end; part += pitch_) {
      const Vec lse = load(part), gap = lse == maximum ? Vec{} : lse - maximum;  // both may be +inf
      const Vec weight = exp2(gap * Real(kLog2e));
      sum += weight;
      store(part, lse == -kInfinity ? splat(kIgnored) : weight);
    }
    const Vec factor = 1 / sum;
    for (Real* part = first; part < end; part += pitch_) {
      const Vec weight = load(part);
      store(part, weight == kIgnored ? weight : weight * factor);
    }
    return sum == 0 ? splat(-kInfinity) : maximum + log(sum);
  }

  const MergeJob& job_;
  const int pitch_;
  Real *const weights_, *const lse_;
  int run_step_ = 0, row_step_ = 0;
};

}  // namespace fmha::cpu::FMHA_VARIANT
