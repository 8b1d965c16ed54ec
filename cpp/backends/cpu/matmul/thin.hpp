// A matrix product with a few rows, which is bound by reading `b`: the streamed products read
// it where it lies.
#pragma once

#include "matmul/job.hpp"
#include "shared/arena.hpp"
#include "simd/streamed.hpp"

namespace fmha::cpu::FMHA_VARIANT {

class ThinMatmul {
 public:
  // Judged on the whole problem, so that the bits do not depend on how it is cut.
  static bool suits(const fmha_matmul& m) {
    const int along = m.b.stride[1] == 1;
    return m.out.shape[0] <= kMaxThinRows && m.b.stride[along] == 1 &&
           m.b.shape[along] % kLanes == 0;
  }

  ThinMatmul(const MatmulJob& job, Arena& arena)
      : job_(job),
        m_(job.m),
        rows_(int(job.m.out.shape[0])),
        a_(arena.take(kMaxThinRows * kDotDepth)),
        dots_(arena.take(kStreamTileRows * kStreamLength)),
        sums_(arena.take(kMaxThinRows * job.tile.columns)) {}

  void run(const MatmulTask& task) {
    const int64_t first_column = task.first_column;
    const int columns = int(lesser<int64_t>(job_.tile.columns, m_.out.shape[1] - first_column));
    const int pitch = int(round_up(columns, kLanes));
    const bool by_rows = m_.b.stride[1] == 1;
    const int step = by_rows ? kStreamLength : kDotDepth;
    std::memset(sums_, 0, rows_ * pitch * sizeof(Real));
    for (int64_t first = task.first_term; first < task.end_term; first += step) {
      if (first > task.first_term && job_.call->interrupted(job_.call)) return;
      const int terms = int(lesser<int64_t>(step, task.end_term - first));
      for (int r = 0; r < rows_; ++r) {
        read_row({m_.a.dtype, terms, m_.a.stride[1]}, address_of(m_.a, r, first),
                 a_ + r * (by_rows ? kStreamLength : terms));
      }
      if (by_rows) {
        add_rows(stream_of(0, first, first_column, terms, columns));
      } else {
        for (int column = 0; column < columns; column += kStreamLength) {
          const int count = lesser(kStreamLength, columns - column);
          add_dots(stream_of(1, first_column + column, first, count, terms), sums_ + column, pitch);
        }
      }
    }
    for (int r = 0; r < rows_; ++r) {
      write_row({task.out.dtype, columns, task.out.stride[1]},
                address_of(task.out, r, first_column), sums_ + r * pitch, 1);
    }
  }

 private:
  static constexpr int kDotDepth = 1024;
  static constexpr int kFetchDistance = 16;

  // `count` runs of `b` from `first` along an axis, each of `length` elements from `offset`.
  Stream stream_of(int axis, int64_t first, int64_t offset, int count, int length) {
    const char* const start = axis == 0 ? address_of(m_.b, 0, offset) : address_of(m_.b, offset, 0);
    const int64_t pitch = m_.b.stride[axis] * element_size(m_.b.dtype), last = m_.b.shape[axis] - 1;
    for (int j = 0; j < kStreamLength + kFetchDistance; ++j) {
      addresses_[j] = start + lesser(first + j, last) * pitch;
    }
    return {m_.b.dtype,
            addresses_,
            count,
            length,
            addresses_ + kFetchDistance,
            length * element_size(m_.b.dtype)};
  }

  void add_rows(Stream stream) {
    for_row_tiles(stream, rows_, [&]<class Element, int rows>(Stream part, int r) {
      constexpr Real kKeepAll[kStreamTileRows] = {1, 1, 1, 1};
      add_values<Element, rows>(part, a_ + r * kStreamLength, kKeepAll, sums_ + r * part.channels);
    });
  }

  void add_dots(Stream stream, Real* sums, int pitch) {
    for_row_tiles(stream, rows_, [&]<class Element, int rows>(Stream part, int r) {
      dot_keys<Element, rows>(part, a_ + r * part.channels, dots_);
      for (int i = 0; i < rows; ++i) {
        for (int j = 0; j < part.count; j += kLanes) {
          Real* to = sums + (r + i) * pitch + j;
          store(to, load(to) + load(dots_ + i * kStreamLength + j));
        }
      }
    });
  }

  const MatmulJob& job_;
  const fmha_matmul& m_;
  const int rows_;
  Real *const a_, *const dots_, *const sums_;
  const char* addresses_[kStreamLength + kFetchDistance];
};

}  // namespace fmha::cpu::FMHA_VARIANT
