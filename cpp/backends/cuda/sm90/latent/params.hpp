// What the host passes to the latent attention kernel.
#pragma once

#include "sm90/shared/row_map.hpp"
#include "split_kv/partition.hpp"

namespace fmha::cuda::sm90::latent {

constexpr int kRows = 64, kKeys = 64;

struct Params {
  RowMap k;
  split_kv::Params shared;
  int32_t copies_rows;  // and not boxes, which need the map
  int32_t holds_back;   // see consumers.cuh
};

}  // namespace fmha::cuda::sm90::latent
