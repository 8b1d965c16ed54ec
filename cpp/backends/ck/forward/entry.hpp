// What a workgroup does before CK's forward kernel: it finds its sequence, clears the padding,
// and points CK's arguments at that sequence.
#pragma once

#include "forward/config.hpp"
#include "shared/device/mask.hpp"
#include "shared/device/padding.hpp"
#include "shared/device/sequence.hpp"

namespace fmha::ck::forward {

// CK's grid is heads by row tiles by sequences.
template <typename Config>
__device__ __forceinline__ void enter(const typename Config::Argument& argument) {
  using T = typename Config::T;
  const fmha_attention& a = argument.problem;
  const Sequence sequence = find_sequence(a, blockIdx.z);
  const Tokens &queries = sequence.queries, &keys = sequence.keys;

  const Crew crew{
      .head = blockIdx.x, .member = blockIdx.y, .members = gridDim.y, .waves = Config::kWaves};
  fill_padding(a.out, T{}, queries, crew);
  fill_padding(a.lse, -__builtin_inff(), queries, crew);

  auto kargs = argument.kargs;
  const int row_tile = Config::Kernel::GetTileIndex(kargs).template at<0>();
  if (row_tile * Config::kSpec.rows >= queries.length) return;
  kargs.seqlen_q = queries.length;
  kargs.seqlen_k = keys.length;
  move_to<T>(queries, kargs.q_ptr, kargs.stride_q);
  move_to<T>(keys, kargs.k_ptr, kargs.stride_k);
  move_to<T>(keys, kargs.v_ptr, kargs.stride_v);
  move_to<T>(queries, kargs.o_ptr, kargs.stride_o);
  move_to<float>(queries, kargs.lse_ptr, 1);
  set_band(kargs, band_of(a, sequence));
  kargs.cu_seqlen_q_ptr = kargs.cu_seqlen_k_ptr = nullptr;  // known here, so CK's tests fold away
  typename Config::Kernel{}(kargs);
}

}  // namespace fmha::ck::forward
