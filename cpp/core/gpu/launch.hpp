// One launch of a GPU kernel, with the services of fmha_call.
#pragma once

#include <span>

#include "gpu.hpp"

namespace fmha::gpu {

// A host tensor whose copy is already queued on the launch's stream.
struct Uploaded {
  fmha_tensor host, copy;
};

// Adds up the time that launches take on the GPU.
class KernelTimer {
 public:
  explicit KernelTimer(Gpu& gpu) : gpu_(gpu) {}
  // Holds the stream until the last timed launch has ended, so that none is counted twice.
  void start(fmha_stream stream);
  void stop(fmha_stream stream);
  // Waits for the launches.
  double seconds();

 private:
  Gpu& gpu_;
  std::vector<Handle> marks_;  // each start, then its stop
};

// The device is entered, and the operands are on it. Does not wait for the stream.
void launch(Gpu& gpu, const fmha_kernel& kernel, const fmha_problem& problem, fmha_stream stream,
            KernelTimer* timer, std::span<const Uploaded> uploaded, Lender lender = {});

}  // namespace fmha::gpu
