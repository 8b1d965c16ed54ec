#include "sm90/shared/packed_mask.hpp"

#include <algorithm>

#include "host/launch.hpp"

namespace fmha::cuda::sm90 {
namespace {

PackedMask packed_shape(const fmha_attention& a, int keys) {
  const auto size = [&](int axis, int64_t used) {
    return static_cast<int32_t>(a.mask.stride[axis] ? std::max<int64_t>(used, 1) : 1);
  };
  const int32_t rows = size(2, a.max_q_len);
  return {.bits = nullptr,
          .coverage = nullptr,
          .sequences = size(0, a.sequences),
          .heads = size(1, a.q.shape[1]),
          .rows = rows,
          .blocks = int32_t(ceil_div(rows, kCoverageRows)),
          .tiles = size(3, ceil_div(a.max_kv_len, keys))};
}

int64_t blocks_of(const PackedMask& m) {
  return int64_t{m.sequences} * m.heads * m.blocks * m.tiles;
}

}  // namespace

int64_t packed_blocks(const fmha_attention& a, int tile_keys) {
  return blocks_of(packed_shape(a, tile_keys));
}

fmha_status pack_mask(Function& function, const fmha_attention& a, int tile_keys, PackedMask& m,
                      fmha_call* call, fmha_message* error) {
  m = packed_shape(a, tile_keys);
  const int tile_words = tile_keys / 32;
  const int64_t words = int64_t{m.sequences} * m.heads * m.rows * m.tiles * tile_words;
  m.bits = static_cast<uint32_t*>(call->scratch(call, 4 * words + blocks_of(m)));
  if (!m.bits) return FMHA_OUT_OF_MEMORY;
  m.coverage = reinterpret_cast<uint8_t*>(m.bits + words);
  const PackMaskParams params{a.mask, m, int32_t(a.max_kv_len), tile_words};
  const Grid grid{.blocks = {uint32_t(blocks_of(m)), 1, 1},
                  .threads = uint32_t(kCoverageRows * tile_words)};
  return enqueue(function, grid, &params, call, error);
}

}  // namespace fmha::cuda::sm90
