// What the host code of the Hopper attention kernels shares.
#pragma once

#include "host/attention.hpp"
#include "sm90/forward/pace.hpp"
#include "sm90/forward/params.hpp"
#include "sparse/launch.hpp"

namespace fmha::cuda::sm90::forward {

inline int tile_rows(const fmha_kernel* kernel) { return kernel->tile[0]; }
inline int tile_keys(const fmha_kernel* kernel) { return kernel->tile[1]; }

// Each warpgroup has a band.
inline sparse::Tiles tiles_of(const fmha_kernel* kernel) {
  return {.rows = tile_rows(kernel), .keys = tile_keys(kernel), .band_rows = 64};
}

// Declines, returning 0, a problem with options or arrays that an aligned kernel cannot take.
int32_t accept(const fmha_kernel* kernel, const fmha_problem& problem, fmha_message* why);
// Likewise, pages that the copy engine cannot bring.
int32_t accept_page_size(const fmha_kernel* kernel, int page_size, fmha_message* why);

// The quickest way to split every run of rows alike.
Division divide(const fmha_kernel* kernel, const Outline& outline, Copies copies);

// Fills in the maps, or what stands for them.
fmha_status describe_rows(const fmha_kernel* kernel, const fmha_attention& a, Copies copies,
                          Params& params, fmha_message* error);

}  // namespace fmha::cuda::sm90::forward
