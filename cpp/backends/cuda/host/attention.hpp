// What the host code of every attention kernel does.
#pragma once

#include "device/problem.hpp"
#include "host/launch.hpp"
#include "host/operands.hpp"

namespace fmha::cuda {

// Fills in `staged`, with every tensor on the GPU. False means FMHA_OUT_OF_MEMORY.
bool stage(const fmha_problem& problem, fmha_call* call, Problem& staged);

// Declines, returning 0, a tensor unless it has aligned rows of whole 16-byte pieces.
int32_t accept_aligned(const char* name, const fmha_tensor& tensor, fmha_message* why);

// The same for each operand with channels.
template <class Operation>
int32_t accept_aligned_rows(const Operation& operation, fmha_message* why) {
  return accept_all_with_channels(operation, [&](const char* name, const fmha_tensor& t) {
    return accept_aligned(name, t, why);
  });
}

// A kernel without options folds the scale into its exponentials, and declines any that it cannot.
int32_t accept_scale(const fmha_kernel* kernel, const fmha_attention& attention, fmha_message* why);

// For a kernel that always draws a mask.
int32_t accept_only_dropout(const fmha_problem& problem, fmha_message* why);

}  // namespace fmha::cuda
