#include "sm90/shared/tickets.hpp"

#include <algorithm>
#include <mutex>

#include "host/driver.hpp"

namespace fmha::cuda::sm90 {
namespace {

fmha_status clear(Tickets* tickets, CUstream stream, fmha_message* error) {
  return check(
      driver.cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(tickets), 0, sizeof *tickets, stream),
      "clearing the job counter", error);
}

// A stream's kernels run in order and each leaves its counters at zero, so they can share a pair.
class StreamTickets {
 public:
  // Leaves `tickets` null when too many streams have come before.
  fmha_status find(CUstream stream, Tickets*& tickets, fmha_message* error) {
    unsigned long long id;
    FMHA_TRY(check(driver.cuStreamGetId(stream, &id), "identifying the stream", error));
    const std::lock_guard lock(mutex_);
    const int index = std::find(streams_, streams_ + count_, id) - streams_;
    if (index == kStreams) return FMHA_OK;
    if (!memory_) {
      const OutsideCapture outside;
      FMHA_TRY(check(driver.cuMemAlloc(&memory_, kStreams * sizeof *tickets),
                     "allocating job counters", error));
    }
    tickets = reinterpret_cast<Tickets*>(memory_) + index;
    if (index == count_) {
      FMHA_TRY(clear(tickets, stream, error));
      streams_[count_++] = id;
    }
    return FMHA_OK;
  }

 private:
  static constexpr int kStreams = 256;

  std::mutex mutex_;
  CUdeviceptr memory_ = 0;
  unsigned long long streams_[kStreams] = {};
  int count_ = 0;
};

StreamTickets by_device[kMaxDevices];

}  // namespace

fmha_status find_tickets(fmha_call* call, Tickets*& tickets, fmha_message* error) {
  const auto stream = static_cast<CUstream>(call->stream);
  CUstreamCaptureStatus capture;
  FMHA_TRY(check(driver.cuStreamIsCapturing(stream, &capture), "inspecting the stream", error));
  tickets = nullptr;
  // A graph may be replayed on any stream, so it needs counters of its own.
  if (capture == CU_STREAM_CAPTURE_STATUS_NONE)
    FMHA_TRY(by_device[call->device->index].find(stream, tickets, error));
  if (tickets) return FMHA_OK;
  tickets = static_cast<Tickets*>(call->scratch(call, sizeof *tickets));
  return tickets ? clear(tickets, stream, error) : FMHA_OUT_OF_MEMORY;
}

}  // namespace fmha::cuda::sm90
