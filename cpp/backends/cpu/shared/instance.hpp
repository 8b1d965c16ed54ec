// What generate.py makes a kernel's record from: an operation, and one instance of it.
#pragma once

#include <span>

#include "fmha/plugin.h"
#include "fmha/tensor.hpp"
#include "shared/tile.hpp"
#include "simd/isa.hpp"

namespace fmha::cpu {

// The dtypes that with_any_element converts.
constexpr fmha_dtypes kConvertibleFloats =
    only(FMHA_FLOAT16, FMHA_BFLOAT16, FMHA_FLOAT32, FMHA_FLOAT64);

struct Instance {
  const char *name, *arch;
  Isa isa;
  bool is_default;  // the first of its operation, instruction set and dtype
  Tile tile;
  const char* pipeline;
  bool fetches_ahead;
  const void* routines;  // the operation's own structure of functions, compiled for `isa`
};

inline const Instance& instance_of(const fmha_kernel* kernel) {
  return *static_cast<const Instance*>(kernel->instance);
}

template <class Routines>
const Routines& routines_of(const fmha_kernel* kernel) {
  return *static_cast<const Routines*>(instance_of(kernel).routines);
}

// For a kernel that serves every problem that its record allows.
inline int32_t rate_by_isa(const fmha_kernel* kernel, const fmha_problem*, const fmha_device_info*,
                           fmha_message*) {
  return multiply_adds_per_cycle(instance_of(kernel).isa);
}

// Sums in float64 are slower, so they are for problems that need them.
inline int32_t rate_by_isa_and_sums(const fmha_kernel* kernel, const fmha_problem*,
                                    const fmha_device_info*, fmha_message*) {
  return multiply_adds_per_cycle(instance_of(kernel).isa) - (kernel->dtype == FMHA_FLOAT64);
}

// What an operation's kernels of one dtype have in common. The fields are fmha_kernel's.
struct Operation {
  fmha_op op;
  fmha_dtype dtype;
  const void* dtypes;
  int32_t head_dim = 0, head_dim_v = 0;
  uint32_t features = 0;
  decltype(fmha_kernel::rate) rate = rate_by_isa;
  decltype(fmha_kernel::launch) launch;
};

constexpr fmha_kernel record_of(const Operation& operation, const Instance& instance) {
  return {.name = instance.name,
          .arch = instance.arch,
          .op = operation.op,
          .dtype = operation.dtype,
          .dtypes = operation.dtypes,
          .head_dim = operation.head_dim,
          .head_dim_v = operation.head_dim_v,
          .features = operation.features,
          .tile = {instance.tile.rows, instance.tile.columns, instance.tile.depth},
          .pipeline = instance.pipeline,
          .rate = operation.rate,
          .launch = operation.launch,
          .instance = &instance,
          .writes_to_host = 0};
}

std::span<const fmha_kernel> generated_kernels();

}  // namespace fmha::cpu
