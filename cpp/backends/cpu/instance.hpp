// The kernel records that generate.py writes from the manifest, and the functions they name.
#pragma once

#include <span>

#include "isa.hpp"
#include "variant.hpp"

namespace fmha::cpu {

struct Instance {
  Isa isa;
  const Variant* variant;
  bool prefetch;
  int32_t rating;
};

inline const Instance& instance_of(const fmha_kernel* kernel) {
  return *static_cast<const Instance*>(kernel->instance);
}

inline Tile tile_of(const fmha_kernel* kernel) {
  return {kernel->tile[0], kernel->tile[1], kernel->tile[2]};
}

// Starting a team costs more than adding a thread to one.
inline int32_t workers_for(const fmha_call* call, double multiply_adds) {
  constexpr double kLeastForATeam = 2e6, kShare = 5e5;
  if (multiply_adds < kLeastForATeam) return 1;
  if (multiply_adds >= kShare * call->threads) return call->threads;
  return static_cast<int32_t>(multiply_adds / kShare);
}

std::span<const fmha_kernel> generated_kernels();

int32_t rate(const fmha_kernel*, const fmha_problem*, const fmha_device_info*, fmha_message*);
fmha_status launch_attention(const fmha_kernel*, const fmha_problem*, fmha_call*, fmha_message*);
fmha_status launch_matmul(const fmha_kernel*, const fmha_problem*, fmha_call*, fmha_message*);

}  // namespace fmha::cpu
