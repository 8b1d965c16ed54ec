// Sums across jobs, in a fixed order. Jobs go to blocks by ticket and wait only for lower tickets,
// so none waits for a job that has not begun.
#pragma once

#include "device/fragment.cuh"
#include "gradients/params.hpp"

namespace fmha::cuda::gradients {

struct Turn {
  int index;
  bool is_last;

  // The turns that must have ended before this one adds in place. The first stores its sums.
  FMHA_DEVICE int awaited(bool is_ordered) const {
    return is_ordered || is_last ? index : min(index, 1);
  }
};

// One thread calls this, or a whole warp alike.
FMHA_DEVICE void await_turn(const uint32_t* turns, uint32_t index) {
  asm volatile(
      "{\n.reg .pred p;\n.reg .u32 taken;\n"
      "retry:\nld.acquire.gpu.global.u32 taken, [%0];\n"
      "setp.lt.u32 p, taken, %1;\n@p bra.uni retry;\n}" ::"l"(turns),
      "r"(index)
      : "memory");
}

FMHA_DEVICE void end_turn(uint32_t* turns, bool acts = true) {
  asm volatile(
      "{\n.reg .pred p;\nsetp.ne.u32 p, %1, 0;\n@p red.release.gpu.global.add.u32 [%0], 1;\n}" ::
          "l"(turns),
      "r"(uint32_t{acts})
      : "memory");
}

// One warp's share of a relay: N sums for each lane.
template <class Real, int N>
class Baton {
 public:
  // Each place holds `place_size` sums, and this warp's start `offset` into them.
  FMHA_DEVICE Baton(const Relay& relay, int64_t place, int place_size, int offset, int counter,
                    Turn turn)
      : pieces_(
            reinterpret_cast<Piece*>(static_cast<Real*>(relay.sums) + place * place_size + offset) +
            lane()),
        turns_(relay.turns_at(place) + counter),
        turn_(turn) {}

  // True in the last turn, which keeps the total.
  FMHA_DEVICE bool add_and_pass_on(Real (&sums)[N]) const {
    if (turn_.index > 0) {
      await_turn(turns_, turn_.index);
#pragma unroll
      for (int i = 0; i < N; i += kInPiece) {
        const Piece piece = pieces_[i / kInPiece * 32];
#pragma unroll
        for (int j = 0; j < kInPiece; ++j) sums[i + j] += piece.at[j];
      }
    }
    if (turn_.is_last) return true;
#pragma unroll
    for (int i = 0; i < N; i += kInPiece) {
      Piece piece;
#pragma unroll
      for (int j = 0; j < kInPiece; ++j) piece.at[j] = sums[i + j];
      pieces_[i / kInPiece * 32] = piece;
    }
    __syncwarp();
    end_turn(turns_, lane() == 0);
    return false;
  }

 private:
  static constexpr int kInPiece = 16 / sizeof(Real);
  struct alignas(16) Piece {
    Real at[kInPiece];
  };

  Piece* pieces_;
  uint32_t* turns_;
  Turn turn_;
};

// The same for a warp that cannot wait: it adds in place, and asks for its turn while it is still
// working out its sums. Its block ends the turn later, as a whole.
class RunningSum {
 public:
  FMHA_DEVICE RunningSum(float* sums, const uint32_t* turns, Turn turn, bool is_ordered)
      : sums_(sums + lane()), turns_(turns), turn_(turn), awaited_(turn.awaited(is_ordered)) {
    if (turn.index == 0 || turn.is_last) return;
    // Not an acquire, which would wait. Additions are made in the L2 cache, and need no more.
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(taken_) : "l"(turns) : "memory");
  }

  // True in the last turn, which gets the total.
  template <int N>
  FMHA_DEVICE bool add(float (&own)[N]) const {
    if (taken_ < awaited_) await_turn(turns_, awaited_);
    if (turn_.is_last && turn_.index > 0) {
#pragma unroll
      for (int i = 0; i < N; ++i) own[i] += sums_[32 * i];
    } else if (turn_.index > 0) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        asm volatile("red.global.add.f32 [%0], %1;" ::"l"(sums_ + 32 * i), "f"(own[i]) : "memory");
      }
    } else if (!turn_.is_last) {
#pragma unroll
      for (int i = 0; i < N; ++i) sums_[32 * i] = own[i];
    }
    return turn_.is_last;
  }

 private:
  float* sums_;
  const uint32_t* turns_;
  Turn turn_;
  uint32_t awaited_, taken_ = 0;
};

}  // namespace fmha::cuda::gradients
