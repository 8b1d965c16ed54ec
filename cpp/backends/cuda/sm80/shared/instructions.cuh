// The sm_80 instructions that the mma.sync kernels use. Shared memory goes by 32-bit address.
#pragma once

#include "device/shared_memory.cuh"

namespace fmha::cuda::sm80 {

// Copies 16 bytes. Unless `wanted` it writes zeros, and `from` is not read.
FMHA_DEVICE void copy_async(uint32_t to, const void* from, bool wanted) {
  asm volatile(
      "{ .reg .pred ignore; setp.eq.u32 ignore, %2, 0;\n"
      "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, ignore; }" ::"r"(to),
      "l"(from), "r"(uint32_t{wanted}));
}

// Likewise for 4 bytes.
FMHA_DEVICE void copy_word_async(uint32_t to, const void* from, bool wanted) {
  asm volatile(
      "{ .reg .pred ignore; setp.eq.u32 ignore, %2, 0;\n"
      "cp.async.ca.shared.global [%0], [%1], 4, ignore; }" ::"r"(to),
      "l"(from), "r"(uint32_t{wanted}));
}

FMHA_DEVICE void store_piece(uint32_t to, uint4 x) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(x.x), "r"(x.y), "r"(x.z),
               "r"(x.w));
}

// Only a hint: the L2 cache stays coherent with whatever is written there later.
FMHA_DEVICE void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

FMHA_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;"); }

// Waits until at most kPending of this thread's committed groups are unfinished.
template <int kPending>
FMHA_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Four 8x8 matrices; lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
FMHA_DEVICE void load_matrices(uint32_t (&to)[4], uint32_t from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(from));
}

FMHA_DEVICE void load_transposed_matrices(uint32_t (&to)[4], uint32_t from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(from));
}

// sum[16x8] += a[16x16] b[16x8]. A lane holds rows lane / 4 and lane / 4 + 8 of the sum, two
// columns of each from 2 * (lane % 4).
template <class T>
FMHA_DEVICE void multiply_add(float* sum, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define FMHA_MMA(type)                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
      ".f32 "                                                           \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])          \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, Float16>) {
    FMHA_MMA("f16");
  } else {
    FMHA_MMA("bf16");
  }
#undef FMHA_MMA
}

}  // namespace fmha::cuda::sm80
