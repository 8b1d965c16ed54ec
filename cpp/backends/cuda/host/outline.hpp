// All that an estimate may know of an attention problem.
#pragma once

#include <algorithm>
#include <bit>

#include "host/estimate.hpp"
#include "host/launch.hpp"

namespace fmha::cuda {

// The largest pieces, up to 8 bytes, that are aligned and make up each row of a 16-bit tensor.
inline int piece_bytes(const fmha_tensor& t) {
  if (t.stride[3] != 1) return 2;
  const int64_t elements = t.shape[3] | t.stride[0] | t.stride[1] | t.stride[2];
  return 1 << std::countr_zero(uint64_t(2 * elements) | reinterpret_cast<uintptr_t>(t.data) | 8);
}

// Whether the rows of a 16-bit term are aligned, or will be once it has been uploaded.
inline bool has_plain_rows(const fmha_tensor& t) {
  return t.on_gpu ? has_aligned_rows(t) : t.shape[3] % 8 == 0;
}

inline double distinct_rows(const fmha_tensor& t) {
  double rows = 1;
  for (int axis = 0; axis < 3; ++axis) rows *= t.stride[axis] ? t.shape[axis] : 1;
  return rows;
}

// A mask that a tile's rows share, or nearly, is little to read beside the keys.
inline bool has_padding_mask(const fmha_attention& a) {
  constexpr int kMostRows = 4;
  return present(a.mask) && !is_sparse(a) &&
         (a.mask.stride[1] == 0 || a.q.shape[1] == a.k.shape[1]) &&
         (a.mask.stride[2] == 0 || a.max_q_len <= kMostRows);
}

struct Outline {
  Outline() = default;
  Outline(const fmha_problem& problem, const fmha_device_info* device);

  bool operator==(const Outline&) const = default;
  int64_t group() const { return heads / kv_heads; }

  int64_t sequences, heads, kv_heads;
  int64_t tokens;                     // of q, in all
  int64_t length, keys;               // of a sequence, as far as the host can tell
  int64_t longest, most_keys;         // upper bounds
  int64_t window_left, window_right;  // as in the problem
  int32_t d, dv, element_bytes, kv_element_bytes;
  int32_t piece_bytes;             // of k and v
  int32_t keys_differ;             // between sequences, by amounts that only the GPU may know
  int32_t lengths_differ;          // of q, likewise
  int32_t reads_cache;             // and not only the keys that came with q
  int32_t page_size;               // 0 without pages
  int32_t block_rows, block_keys;  // of the mask
  int32_t multiprocessors;
  float loose_bias_bytes;  // of a bias, unless it has plain rows
  uint32_t features;

 private:
  void forget_batch();
};

// `group` heads are interleaved into one run of rows.
Load load_of(const Outline& outline, int64_t group, int tile_rows, int tile_keys);

// The rating of a kernel that takes `estimate(kernel, outline)`. A kernel is asked again for each
// chunk and each call of a plan, so each thread keeps its last answers.
int32_t rate_by(float (*estimate)(const fmha_kernel*, const Outline&), const fmha_kernel* kernel,
                const fmha_problem& problem, const fmha_device_info* device);

}  // namespace fmha::cuda
