// A warpgroup's asynchronous matrix products, on panels in shared memory.
#pragma once

#include "sm90/shared/copies.cuh"
#include "sm90/shared/wgmma.cuh"

namespace fmha::cuda::sm90 {

constexpr int kGroupRows = 64;

// Which way the depth of a product runs in an operand's panels.
enum class Depth { kAlongChannels, kDownRows };

// Panels side by side, each kRows by kChannels.
template <int kRows, Depth kDepth, int kChannels = kPanelChannels>
class Operand {
 public:
  static constexpr bool kTransposed = kDepth == Depth::kDownRows;

  FMHA_DEVICE explicit Operand(uint32_t address)
      : low_((address & 0x3ffff) >> 4 | (kTransposed ? kPanelBytes >> 4 : 1) << 16) {}

  // The descriptor of depths 16 * step to 16 * step + 15.
  FMHA_DEVICE uint64_t at(int step) const {
    constexpr uint64_t kEightRowsApart = 8 * kRowBytes >> 4, kSwizzle = kRowBytes == 128 ? 1 : 2;
    const int depth = 16 * step;
    const int bytes =
        kTransposed ? depth * kRowBytes : depth / kChannels * kPanelBytes + depth % kChannels * 2;
    return kSwizzle << 62 | kEightRowsApart << 32 | (low_ + (bytes >> 4));
  }

 private:
  static constexpr int kRowBytes = 2 * kChannels, kPanelBytes = kRows * kRowBytes;
  uint32_t low_;
};

// Keeps the compiler from moving work on these registers across this point.
template <int N>
FMHA_DEVICE void pin(float (&x)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(x[i])::"memory");
}
template <int N>
FMHA_DEVICE void pin(uint32_t (&x)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+r"(x[i])::"memory");
}

FMHA_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FMHA_DEVICE void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the last kPending products, the one into `d` among them.
template <int kPending, int N>
FMHA_DEVICE void await_product(float (&d)[N]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  pin(d);
}

// What a product does with its accumulator.
enum class Sum { kOverwrite, kAdd };

// Starts d = a b, or d += a b.
template <class T, int kDepth, int N, class A, class B>
FMHA_DEVICE void start_product(float (&d)[N], const A& a, B b, Sum sum) {
  pin(d);
  begin_products();
#pragma unroll
  for (int step = 0; step < kDepth / 16; ++step) {
    Wgmma<T, 2 * N>::template from_shared<A::kTransposed, B::kTransposed>(d, a.at(step), b.at(step),
                                                                          sum == Sum::kAdd || step);
  }
  commit_products();
}

template <class T, int kDepth, int N, class B>
FMHA_DEVICE void start_product(float (&d)[N], uint32_t (&a)[kDepth / 4], B b, Sum sum) {
  pin(d);
  pin(a);
  begin_products();
#pragma unroll
  for (int step = 0; step < kDepth / 16; ++step) {
    Wgmma<T, 2 * N>::template from_registers<B::kTransposed>(d, a + 4 * step, b.at(step),
                                                             sum == Sum::kAdd || step);
  }
  commit_products();
}

}  // namespace fmha::cuda::sm90
