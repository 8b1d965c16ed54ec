// What the host code of every operation builds on.
#pragma once

#include <algorithm>
#include <atomic>

#include "fmha/lengths.hpp"
#include "fmha/message.hpp"
#include "fmha/plugin.h"
#include "fmha/tensor.hpp"
#include "host/driver.hpp"

namespace fmha::cuda {

// An embedded GPU function, loaded on each device at its first launch there. records.py explains
// the numbers.
struct Function {
  const char* name;
  const unsigned char* fatbin;
  uint32_t threads, resident_blocks, shared_bytes;
  Function* sparse_form;
  std::atomic<CUfunction> loaded[kMaxDevices];
};

// A kernel's functions are in the order that its recipe gave, and a null ends them.
inline Function& function_of(const fmha_kernel* kernel, int index = 0) {
  return *static_cast<Function* const*>(kernel->instance)[index];
}

// `index` may be that of the null, and no later.
inline bool has_function(const fmha_kernel* kernel, int index) {
  return static_cast<Function* const*>(kernel->instance)[index];
}

// Such a kernel outranks its sm80 twin, which the driver would have to compile from PTX.
bool is_for_hopper(const fmha_kernel* kernel);

// Declines, returning 0, a kernel with a function that needs more than a block has on this card.
int32_t fits_shared_memory(const fmha_kernel* kernel, const fmha_device_info* device,
                           fmha_message* why);

struct Grid {
  uint32_t blocks[3] = {1, 1, 1};
  uint32_t threads = 0;  // if fewer than the function's
  uint32_t cluster = 1;  // blocks along the first axis
  // May start before the stream's previous kernel has ended. The function must then call
  // `await_previous_kernel` before it touches global memory. Needs sm90.
  bool overlaps_previous = false;
};

// Queues a function on the call's stream.
fmha_status enqueue(Function& function, const Grid& grid, const void* params, const fmha_call* call,
                    fmha_message* error);

inline bool has_dense_mask(const fmha_attention& a) {
  return present(a.mask) && is_one_pair(a.mask_block);
}

inline bool is_sparse(const fmha_attention& a) {
  return present(a.key_ranges) || !is_one_pair(a.mask_block);
}

// That function, in the form that suits the problem.
inline Function& function_for(const fmha_attention& a, const fmha_kernel* kernel, int index) {
  Function& function = function_of(kernel, index);
  return function.sparse_form && is_sparse(a) ? *function.sparse_form : function;
}

// 0 without pages.
inline int page_size_of(const fmha_attention& a) {
  return present(a.page_table) ? clamp_to(a.k.shape[2], 1, 1 << 30) : 0;
}

// Whether each row (last axis) is contiguous and starts on a 16-byte boundary.
inline bool has_aligned_rows(const fmha_tensor& t) {
  const int64_t strides = (t.stride[0] | t.stride[1] | t.stride[2]) * element_size(t.dtype);
  return (t.stride[3] == 1 || t.shape[3] == 1) &&
         (strides | reinterpret_cast<intptr_t>(t.data)) % 16 == 0;
}

// Whether each `count` elements along the last axis that is in use are contiguous, and aligned to
// their size or to 16 bytes.
inline bool comes_in_runs(const fmha_tensor& t, int last_axis, int count) {
  int64_t lengths = t.shape[last_axis];
  for (int axis = 0; axis < last_axis; ++axis) lengths |= t.stride[axis];
  const int bytes = std::min(count * element_size(t.dtype), 16);
  return t.stride[last_axis] == 1 && lengths % count == 0 &&
         reinterpret_cast<uintptr_t>(t.data) % bytes == 0;
}

}  // namespace fmha::cuda
