// The host's side of a kernel that divides its problem as partition.hpp says.
#pragma once

#include "host/attention.hpp"

namespace fmha::cuda::split_kv {

// The rows that one KV head of a sequence has, as far as the host can tell.
int64_t typical_rows(const fmha_attention& attention);

// Declines, returning 0, a problem whose rows cannot be counted in 32 bits.
int32_t accept_counts(const fmha_attention& attention, fmha_message* why);

// Whether the kernel would have more blocks than it takes to keep the memory busy.
bool overfills(const fmha_kernel* kernel, const fmha_problem& problem,
               const fmha_device_info* device);

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                   fmha_message* error);

}  // namespace fmha::cuda::split_kv
