#include "simd/isa.hpp"

#include <cmath>
#include <cstdint>

#include "fmha/message.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace fmha::cpu {

#if defined(__x86_64__)
namespace {

struct Leaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  Leaf(unsigned leaf, unsigned subleaf) {
    __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx);
  }
};

constexpr bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// The register files that the operating system saves, as bits of XCR0.
constexpr unsigned kYmmState = 0x6, kZmmState = 0xe6, kTileState = 0x60000;

struct Processor {
  bool avx2, avx512, avx512bf16, amx;
  unsigned saved_state = 0;

  Processor() {
    const Leaf basic(1, 0), extended(7, 0), newer(7, 1);
    constexpr unsigned kAmxBf16AndTile = 1u << 22 | 1u << 24;
    avx2 = has_all(basic.ecx, bit_AVX | bit_FMA | bit_F16C) && has_all(extended.ebx, bit_AVX2);
    avx512 =
        avx2 && has_all(extended.ebx, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL);
    avx512bf16 = avx512 && extended.eax >= 1 && has_all(newer.eax, bit_AVX512BF16);
    amx = avx512bf16 && has_all(extended.edx, kAmxBf16AndTile);
    if (basic.ecx & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved_state) : "c"(0) : "edx");
  }
};

// Linux faults on tile instructions until the process has asked for their larger signal frames.
bool tiles_permitted() {
#if defined(__linux__)
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  static const bool permitted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return permitted;
#else
  return false;
#endif
}

}  // namespace

// Intel's later cores leave bfloat16 to AMX, and multiply pairs more slowly than float32. Model
// 0x55 with these instructions is Cooper Lake, which came before.
const bool has_slow_bfloat16_dots = [] {
  constexpr unsigned kFamilyAndModel = 0x0fff0ff0, kCooperLake = 0x00050650;
  return Leaf(0, 0).ebx == signature_INTEL_ebx && (Leaf(1, 0).eax & kFamilyAndModel) != kCooperLake;
}();

// From Zen 5 on, AMD's keeps up only with the last-level cache.
const double most_bytes_unaided = []() -> double {
  constexpr unsigned kZen5ExtendedFamily = 0xb;
  if (Leaf(0, 0).ebx != signature_AMD_ebx) return 0;
  return (Leaf(1, 0).eax >> 20 & 0xff) >= kZen5ExtendedFamily ? 32 << 20 : HUGE_VAL;
}();

bool can_run(Isa isa, fmha_message* why) {
  static const Processor processor;
  const auto needs = [&](bool present, unsigned state, const char* name) -> bool {
    if (!present) return FMHA_DECLINE(why, "this processor lacks %s", name);
    if (!has_all(processor.saved_state, state)) {
      return FMHA_DECLINE(why, "the OS has not enabled %s", name);
    }
    return true;
  };
  switch (isa) {
    case Isa::avx2: return needs(processor.avx2, kYmmState, "AVX2 with FMA and F16C");
    case Isa::avx512: return needs(processor.avx512, kZmmState, "AVX-512 F/DQ/BW/VL");
    case Isa::avx512bf16: return needs(processor.avx512bf16, kZmmState, "AVX-512 BF16");
    case Isa::amx:
      if (!needs(processor.amx, kZmmState | kTileState, "AMX-BF16")) return false;
      return tiles_permitted() || FMHA_DECLINE(why, "the operating system refused the use of AMX");
    case Isa::baseline: return true;
    case Isa::neon: return FMHA_DECLINE(why, "this processor lacks NEON");
  }
  __builtin_unreachable();
}
#else
const bool has_slow_bfloat16_dots = false;
const double most_bytes_unaided = 0;

// Elsewhere, only instruction sets that every processor of the architecture has are compiled.
bool can_run(Isa, fmha_message*) { return true; }
#endif

}  // namespace fmha::cpu
