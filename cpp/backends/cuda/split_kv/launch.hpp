// The host's side of a kernel that divides its problem as partition.hpp says.
#pragma once

#include "host/attention.hpp"
#include "host/outline.hpp"
#include "split_kv/partition.hpp"

namespace fmha::cuda::split_kv {

// A kernel's pace when its tiles have this many rows.
using PaceOf = Pace(const fmha_kernel* kernel, const Outline& outline, float rows);

// Declines, returning 0, a problem whose rows cannot be counted in 32 bits, with so many blocks
// each.
int32_t accept_counts(const fmha_attention& attention, fmha_message* why, int blocks = 1);

float estimate(const fmha_kernel* kernel, const Outline& outline, PaceOf pace_of);

template <PaceOf kPaceOf>
int32_t rate(const fmha_kernel* kernel, const fmha_problem& problem, const fmha_device_info* device,
             fmha_message* why) {
  const auto time = [](const fmha_kernel* k, const Outline& o) { return estimate(k, o, kPaceOf); };
  return accept_counts(problem.attention, why) ? rate_by(time, kernel, problem, device) : 0;
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem& problem, PaceOf pace_of,
                   fmha_call* call, fmha_message* error);

// Whether splitting every tile alike can cut the longest sequence of a decode finely enough.
bool can_balance(const Outline& outline);

// `group` heads are interleaved.
void describe_heads(const fmha_attention& attention, int group, Partition& partition);

// For a kernel that shares out its work in its own way, and leaves every split of every row by
// [sequence, head, row, split].
Partition by_heads(const fmha_attention& attention, int splits);

// Finds memory for the splits' results. False means FMHA_OUT_OF_MEMORY.
bool prepare_to_combine(Params& params, fmha_call* call);

// Queues combine.cuh, which is the kernel's second function.
fmha_status combine(const fmha_kernel* kernel, const Params& params, fmha_call* call,
                    fmha_message* error);

}  // namespace fmha::cuda::split_kv
