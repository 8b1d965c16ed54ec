// What the host code of every attention kernel does.
#pragma once

#include "device/problem.hpp"
#include "host/launch.hpp"

namespace fmha::cuda {

// Fills in `problem`, with every tensor on the GPU. False means FMHA_OUT_OF_MEMORY.
bool stage(const fmha_attention& attention, fmha_call* call, Problem& problem);

// Declines, returning 0, unless q, k, v and out have aligned rows of whole 16-byte pieces.
int32_t accept_aligned_rows(const fmha_attention& attention, fmha_message* why);

}  // namespace fmha::cuda
