// The shape of one backward function, and what its warps share.
//
// A job's own two tiles stay in shared memory, and each step streams two more through a ring.
#pragma once

#include "gradients/weights.cuh"
#include "sm90/backward/params.hpp"
#include "sm90/shared/products.cuh"

namespace fmha::cuda::sm90::backward {

using namespace gradients;

constexpr int kConsumerWarps = 8;
constexpr int kScores = kGroupRows / 2;  // that a thread holds of a product of 64 x 64

// While the loader draws a job, the consumers may still be ending the last but one.
constexpr int kJobsKept = 4;
constexpr int kStepsKept = 8;

enum StepFlag : uint32_t {
  kEdge = 1,       // the window, the length, ranges or blocks hide some keys
  kEarlierDq = 2,  // other tiles of keys have added to these rows' dq
  kEndsDq = 4,     // and none will after this one
  kEndsJob = 8,    // in a job that cannot count its steps beforehand
};

// What the consumers need to know of a step.
struct alignas(16) Step {
  int head;   // of q
  int first;  // of the streamed tokens
  uint32_t flags;
  int place;  // of the rows' dq
};

// A buffer of results that a courier is to take away. Only a dq has turns.
struct Delivery {
  Rows rows;
  int place;
  Turn turn;
  Result result;
};

// recipe.py chooses the numbers.
struct Shape {
  int d, dv;
  Method method;
  int step;   // streamed tokens
  int slots;  // tiles in the ring
  Variant variant;
  bool leaves_dq;  // to a sweep over rows, though its method could make it
};

// Between the consumers and one of the two couriers, which take deliveries in turn.
constexpr int kOrders = 4;
struct Channel {
  Delivery orders[kOrders];
  Ring<kOrders> ring;
  Barrier ready, filled;
};

template <Method kMethod, int kStep>
struct Exchange {};

template <int kStep>
struct Exchange<Method::kAllGradients, kStep> {
  uint8_t ds[2][kStep / kGroupRows][2 * kGroupRows * kPanelRowBytes];  // keys by rows
  float4 deliveries[2][kConsumerWarps][kScores / 4][32];
};

template <int kStep>
struct Exchange<Method::kKeyGradients, kStep> {
  float4 weights[4][kScores / 4][32];
};

template <class Element, Shape kShape>
struct Layout {
  using T = Element;
  static constexpr int kD = kShape.d, kDv = kShape.dv, kStep = kShape.step, kSlots = kShape.slots;
  static constexpr Method kMethod = kShape.method;
  static constexpr Variant kVariant = kShape.variant;
  static constexpr Tokens kOwn =
      kMethod == Method::kRowGradients ? Tokens::kQueries : Tokens::kKeys;
  static constexpr bool kMakesDq = kMethod == Method::kAllGradients && !kShape.leaves_dq;
  // The whole loading warp looks for the steps that a chart shows.
  static constexpr bool kSeeksSteps = kVariant.sparse && kOwn == Tokens::kKeys;
  static constexpr int kOwnTokens = kMethod == Method::kKeyGradients ? kGroupRows : 2 * kGroupRows;
  static constexpr int kSlotBytes = 2 * kStep * (kD > kDv ? kD : kDv);
  static constexpr int kTerms = kOwn == Tokens::kKeys ? 2 * kStep : 0;
  static_assert(kSlots % 2 == 0 || kTerms == 0);

  static FMHA_DEVICE constexpr int channels(Side side) { return side == kValueSide ? kDv : kD; }

  struct Shared {
    uint8_t own[2 * kOwnTokens * (kD + kDv)];
    uint8_t tiles[kSlots][kSlotBytes];
    Exchange<kMethod, kStep> exchange;
    alignas(16) float terms[kSlots / 2][kTerms ? kTerms : 4];
    Step steps[kStepsKept];
    Job jobs[kJobsKept];

    Ring<kSlots> ring;
    Barrier own_filled[2], own_drained[2];  // by Side
    Barrier exchange_filled, exchange_drained;
    Channel channels[2];

    FMHA_DEVICE uint32_t own_tile(Side side) const {
      return shared_address(own) + (side == kValueSide ? 2 * kOwnTokens * kD : 0);
    }
  };
};

}  // namespace fmha::cuda::sm90::backward
