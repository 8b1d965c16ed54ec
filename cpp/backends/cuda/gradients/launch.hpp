// The host's side of a backward pass, all but the launch of a family's own sweeps.
#pragma once

#include <span>

#include "gradients/params.hpp"
#include "host/attention.hpp"

namespace fmha::cuda::gradients {

// As functions.py lists them.
enum Functions { kPrepare, kSumSinks, kClearUnseen, kBias, kTally, kEnrol, kFirstSweep };

// How a family divides one sweep.
struct SweepShape {
  Tokens own;
  int own_size, step_size;
  int slices = 1;
  int own_channels;     // that a job sums for each token that it owns
  int dq_channels = 0;  // that a job adds to each row's dq, if it owns keys and makes that too
  int function = kFirstSweep;
};

struct BiasTile {
  int rows, keys;
};
constexpr BiasTile kTensorCoreBiasTile{64, 64};

// Declines, returning 0, a problem whose tiles cannot be counted in 32 bits.
int32_t accept_counts(const fmha_attention_backward& problem, fmha_message* why);

// The same, and whatever else no kernel on tensor cores takes.
int32_t accept_for_tensor_cores(const fmha_kernel* kernel, const fmha_problem& problem,
                                fmha_message* why);

// Orders the kernels of one family: the narrowest wins, and then the one without options.
int32_t fit_of(const fmha_kernel* kernel);

// Queues all that does not wait for the sweeps, and fills in `pass` and a Sweep for each shape. The
// first must own keys. A sweep that no wanted gradient needs gets no jobs.
fmha_status begin(const fmha_kernel* kernel, const fmha_problem& problem, BiasTile bias_tile,
                  std::span<const SweepShape> shapes, Pass& pass, Sweep* sweeps, fmha_call* call,
                  fmha_message* error);

// A whole pass, for a family that has one sweep. It has a block for each job, unless the problem is
// sparse.
fmha_status launch(const fmha_kernel* kernel, const fmha_problem& problem, BiasTile bias_tile,
                   const SweepShape& shape, fmha_call* call, fmha_message* error);

}  // namespace fmha::cuda::gradients
