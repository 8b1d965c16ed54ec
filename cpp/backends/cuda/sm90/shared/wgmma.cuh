// The wgmma instruction at each width. Its operand lists have to be spelled out.
#pragma once

#include "device/stored.cuh"

namespace fmha::cuda::sm90 {

// d (+)= a b, for a 64 x 16 by 16 x N product. A transposed operand has its rows along the depth.
template <class T, int N>
struct Wgmma;

// clang-format off
#define FMHA_D8(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), \
                   "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define FMHA_OPERANDS_8 "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
#define FMHA_NAMES_8 "%0, %1, %2, %3"
#define FMHA_OPERANDS_32 FMHA_D8(0), FMHA_D8(8)
#define FMHA_NAMES_32 \
  "%0, %1, %2, %3, %4, %5, %6, %7" \
  ", %8, %9, %10, %11, %12, %13, %14, %15"
#define FMHA_OPERANDS_64 FMHA_OPERANDS_32, FMHA_D8(16), FMHA_D8(24)
#define FMHA_NAMES_64 FMHA_NAMES_32 \
  ", %16, %17, %18, %19, %20, %21, %22, %23" \
  ", %24, %25, %26, %27, %28, %29, %30, %31"
#define FMHA_OPERANDS_80 FMHA_OPERANDS_64, FMHA_D8(32)
#define FMHA_NAMES_80 FMHA_NAMES_64 \
  ", %32, %33, %34, %35, %36, %37, %38, %39"
#define FMHA_OPERANDS_96 FMHA_OPERANDS_80, FMHA_D8(40)
#define FMHA_NAMES_96 FMHA_NAMES_80 \
  ", %40, %41, %42, %43, %44, %45, %46, %47"
#define FMHA_OPERANDS_128 FMHA_OPERANDS_96, FMHA_D8(48), FMHA_D8(56)
#define FMHA_NAMES_128 FMHA_NAMES_96 \
  ", %48, %49, %50, %51, %52, %53, %54, %55" \
  ", %56, %57, %58, %59, %60, %61, %62, %63"
#define FMHA_OPERANDS_192 FMHA_OPERANDS_128, FMHA_D8(64), FMHA_D8(72), FMHA_D8(80), FMHA_D8(88)
#define FMHA_NAMES_192 FMHA_NAMES_128 \
  ", %64, %65, %66, %67, %68, %69, %70, %71" \
  ", %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87" \
  ", %88, %89, %90, %91, %92, %93, %94, %95"
#define FMHA_OPERANDS_256 FMHA_OPERANDS_192, FMHA_D8(96), FMHA_D8(104), FMHA_D8(112), FMHA_D8(120)
#define FMHA_NAMES_256 FMHA_NAMES_192 \
  ", %96, %97, %98, %99, %100, %101, %102, %103" \
  ", %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119" \
  ", %120, %121, %122, %123, %124, %125, %126, %127"

#define FMHA_HEAD(N, type, flag) \
  "{\n.reg .pred p;\nsetp.ne.b32 p, %" #flag ", 0;\n" \
  "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." type "." type " {" FMHA_NAMES_##N "}, "

// n0 to n6 are the numbers of the operands that follow the accumulator.
#define FMHA_WGMMA_OF(T, type, N, n0, n1, n2, n3, n4, n5, n6) \
  template <> \
  struct Wgmma<T, N> { \
    template <bool kTransposeA, bool kTransposeB> \
    static FMHA_DEVICE void from_shared(float* d, uint64_t a, uint64_t b, bool add) { \
      asm volatile(FMHA_HEAD(N, type, n0) "%" #n1 ", %" #n2 ", p, 1, 1, %" #n3 ", %" #n4 ";\n}" \
                   : FMHA_OPERANDS_##N \
                   : "r"(int{add}), "l"(a), "l"(b), "n"(int{kTransposeA}), "n"(int{kTransposeB})); \
    } \
    template <bool kTransposeB> \
    static FMHA_DEVICE void from_registers(float* d, const uint32_t* a, uint64_t b, bool add) { \
      asm volatile(FMHA_HEAD(N, type, n0) "{%" #n1 ", %" #n2 ", %" #n3 ", %" #n4 "}, " \
                   "%" #n5 ", p, 1, 1, %" #n6 ";\n}" \
                   : FMHA_OPERANDS_##N \
                   : "r"(int{add}), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), \
                     "n"(int{kTransposeB})); \
    } \
  };
#define FMHA_WGMMA(...) \
  FMHA_WGMMA_OF(Float16, "f16", __VA_ARGS__) FMHA_WGMMA_OF(BFloat16, "bf16", __VA_ARGS__)

FMHA_WGMMA(32, 16, 17, 18, 19, 20, 21, 22)
FMHA_WGMMA(64, 32, 33, 34, 35, 36, 37, 38)
FMHA_WGMMA(80, 40, 41, 42, 43, 44, 45, 46)
FMHA_WGMMA(96, 48, 49, 50, 51, 52, 53, 54)
FMHA_WGMMA(128, 64, 65, 66, 67, 68, 69, 70)
FMHA_WGMMA(192, 96, 97, 98, 99, 100, 101, 102)
FMHA_WGMMA(256, 128, 129, 130, 131, 132, 133, 134)

// In fp8 the depth is 32, and neither operand can be transposed.
#define FMHA_FP8_HEAD(N, flag) \
  "{\n.reg .pred p;\nsetp.ne.b32 p, %" #flag ", 0;\n" \
  "wgmma.mma_async.sync.aligned.m64n" #N "k32.f32.e4m3.e4m3 {" FMHA_NAMES_##N "}, "

#define FMHA_FP8_WGMMA(N, n0, n1, n2, n3, n4, n5) \
  template <> \
  struct Wgmma<Fp8, N> { \
    template <bool kTransposeA, bool kTransposeB> requires(!kTransposeA && !kTransposeB) \
    static FMHA_DEVICE void from_shared(float* d, uint64_t a, uint64_t b, bool add) { \
      asm volatile(FMHA_FP8_HEAD(N, n0) "%" #n1 ", %" #n2 ", p, 1, 1;\n}" \
                   : FMHA_OPERANDS_##N : "r"(int{add}), "l"(a), "l"(b)); \
    } \
    template <bool kTransposeB> requires(!kTransposeB) \
    static FMHA_DEVICE void from_registers(float* d, const uint32_t* a, uint64_t b, bool add) { \
      asm volatile(FMHA_FP8_HEAD(N, n0) "{%" #n1 ", %" #n2 ", %" #n3 ", %" #n4 "}, " \
                   "%" #n5 ", p, 1, 1;\n}" \
                   : FMHA_OPERANDS_##N \
                   : "r"(int{add}), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)); \
    } \
  };

FMHA_FP8_WGMMA(8, 4, 5, 6, 7, 8, 9)
FMHA_FP8_WGMMA(64, 32, 33, 34, 35, 36, 37)
FMHA_FP8_WGMMA(128, 64, 65, 66, 67, 68, 69)
// clang-format on

}  // namespace fmha::cuda::sm90
