// The two threads that have the copy engine take results from the consumers to global memory.
//
// A step's dq joins that of the other tiles of keys. The first turn stores, so nothing needs
// clearing. The last fetches the total for the consumers to round, so nothing needs converting.
#pragma once

#include "sm90/backward/layout.cuh"

namespace fmha::cuda::sm90::backward {

template <class L>
class Courier {
 public:
  FMHA_DEVICE Courier(const Params& params, typename L::Shared& shared, int which)
      : params_(params),
        channel_(shared.channels[which]),
        buffer_(shared_address(shared.exchange.deliveries[which])) {}

  FMHA_DEVICE void run() {
    Cursor<kOrders> cursor;
#pragma unroll 1
    for (uint32_t number = 0;; ++number) {
      const auto at = cursor.advance();
      channel_.ring.wait_until_filled(at);
      const Delivery& delivery = channel_.orders[at.slot];
      if (delivery.result == kNoMore) return;
      deliver(delivery, number);
      channel_.ring.drained[at.slot].arrive();
    }
  }

 private:
  static constexpr int kBytes = sizeof L::Shared::exchange.deliveries[0];

  FMHA_DEVICE void deliver(const Delivery& delivery, uint32_t number) {
    const Pass& pass = params_.pass;
    const Turn turn = delivery.turn;
    char* sums = static_cast<char*>(pass.dq_relay.sums) + int64_t{delivery.place} * kBytes;
    uint32_t* turns = pass.dq_relay.turns_at(delivery.place);

    const bool fetches = turn.is_last && turn.index > 0;
    if (!fetches) channel_.ready.arrive();
    if (turn.index > 0) await_turn(turns, turn.awaited(pass.is_ordered));
    fence_global_for_copies();
    if (fetches) {
      channel_.ready.arrive_expecting(kBytes);
      load_bytes(buffer_, sums, kBytes, channel_.ready);
    }
    channel_.filled.wait(number);
    fence_shared_for_copies();
    if (turn.is_last) return store(delivery);
    turn.index == 0 ? store_bytes(sums, buffer_, kBytes) : add_floats(sums, buffer_, kBytes);
    wait_until_stored();
    fence_global_for_copies();
    end_turn(turns);
  }

  // Each consumer warp has left 16 rows in its own part of the buffer.
  FMHA_DEVICE void store(const Delivery& delivery) const {
    if (!(params_.wanted >> delivery.result & 1)) return;
    const RowMap& map = params_.results[delivery.result];
    const bool is_dq = delivery.result == kDq;
    const int rows = is_dq ? L::kStep : L::kOwnTokens, panels = is_dq ? 1 : L::kD / kPanelChannels;
#pragma unroll 1
    for (int warp = 0; warp < kConsumerWarps; ++warp) {
      const int row = warp * kWarpRows & (rows - 1), first_panel = warp * kWarpRows >= rows;
      const Rows& all = delivery.rows;
      const Coordinates at(map, {all.batch, all.head, all.first + row, all.count - row});
#pragma unroll 1
      for (int panel = 0; panel < panels; ++panel) {
        store_panel(map, at, (first_panel + panel) * kPanelChannels,
                    buffer_ + warp * (kBytes / kConsumerWarps) + panel * kStagedPanelBytes);
      }
    }
    commit_stores();
    wait_for_stores();
  }

  const Params& params_;
  Channel& channel_;
  const uint32_t buffer_;
};

}  // namespace fmha::cuda::sm90::backward
