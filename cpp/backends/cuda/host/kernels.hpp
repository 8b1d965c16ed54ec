// What the generated table of kernels is written with.
#pragma once

#include <span>
#include <type_traits>

#include "host/launch.hpp"

namespace fmha::cuda {

using RateKernel = std::remove_pointer_t<decltype(fmha_kernel::rate)>;
using LaunchKernel = std::remove_pointer_t<decltype(fmha_kernel::launch)>;

std::span<const fmha_kernel> kernels();

}  // namespace fmha::cuda

#define FMHA_EMBED(name, threads, resident_blocks, shared_bytes, sparse_form)           \
  asm(".pushsection .rodata\n.balign 16\nfatbin_" #name ":\n.incbin \"" #name           \
      ".fatbin\"\n.popsection");                                                        \
  extern "C" __attribute__((visibility("hidden"))) const unsigned char fatbin_##name[]; \
  static Function function_##name {                                                     \
    #name, fatbin_##name, threads, resident_blocks, shared_bytes, sparse_form, {}       \
  }
