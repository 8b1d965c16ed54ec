// Matrix fused multiply-add: D = A B + C, with A of N x K and B of K x N. It ignores MODE, and
// on gfx9 EXEC.
//
// The wave is groups of N lanes. A lane holds consecutive k of one row of A, or one column of B,
// and the groups follow one another along k. A lane holds one column of C and D, whose rows are
// dealt to the groups four at a time, or eight in a wave of 32.
#include <cfenv>

#include "instructions/float8.hpp"
#include "instructions/operands.hpp"

namespace gcn {
namespace {

enum Format { f16, bf16, f32, fp8, bf8 };
constexpr const char* kFormatNames[] = {"f16", "bf16", "f32", "fp8", "bf8"};

// Writes the factor as [k][row or column].
template <Format kFormat, int kWave, int N, int K>
void unpack(Wave& wave, const Operand& operand, float (&factor)[K][N]) {
  constexpr int kPerLane = K * N / kWave, kPerWord = kFormat == f32 ? 1 : kFormat < f32 ? 2 : 4;
  if (operand.kind != Operand::vector) fail("a constant factor is not modelled");
  const bool flushes = wave.arch == Arch::gfx90a;  // its 16-bit matrix units have no subnormals
  const Float8& bytes = Float8::of(wave.arch, kFormat == bf8);
  for (int k = 0; k < kPerLane; ++k) {
    const u32* words = wave.lanes(operand, k / kPerWord);
    const int shift = k % kPerWord * (32 / kPerWord);
    alignas(64) float values[kWave];
    auto convert = [&](auto widen) {
      for (int i = 0; i < kWave; ++i) values[i] = widen(words[i] >> shift);
    };
    if constexpr (kFormat == f16) {
      flushes ? convert([](u32 bits) { return from_half(flushed_half(bits)); })
              : convert([](u32 bits) { return from_half(bits); });
    } else if constexpr (kFormat == bf16) {
      flushes ? convert([](u32 bits) { return flushed(from_bfloat16(bits)); })
              : convert([](u32 bits) { return from_bfloat16(bits); });
    } else {
      convert([&](u32 bits) { return kFormat == f32 ? bit_cast<float>(bits) : bytes.widen(bits); });
    }
    for (int group = 0; group < kWave / N; ++group) {
      std::memcpy(factor[group * kPerLane + k], values + group * N, sizeof *factor);
    }
  }
}

template <int kWave, int N, int K>
[[gnu::noinline]] void multiply(Wave& wave, const Instruction& instruction, float (&a)[K][N],
                                float (&b)[K][N]) {
  constexpr int kGroups = kWave / N, kRegisters = N / kGroups, kRun = kWave == 32 ? 8 : 4;
  const Operand& addend = instruction.operands[3];
  alignas(64) float sums[kRegisters][kLanes];
  if (addend.kind == Operand::vector) {
    std::memcpy(sums, wave.lanes(addend), sizeof sums);
  } else {
    const float constant = bit_cast<float>(u32(wave.scalar(addend)));
    for (int i = 0; i < kRegisters * kLanes; ++i) sums[i / kLanes][i % kLanes] = constant;
  }
  for (int row = 0; row < N; ++row) {
    float* sum = &sums[row % kRun + row / (kRun * kGroups) * kRun][row / kRun % kGroups * N];
    for (int column = 0; column < N; ++column) {
      float total = sum[column];
#pragma GCC unroll 32
      for (int k = 0; k < K; ++k) total = __builtin_fmaf(a[k][row], b[k][column], total);
      sum[column] = total;
    }
  }
  std::memcpy(wave.lanes(instruction.operands[0]), sums, sizeof sums);
}

template <Format kA, Format kB, int N, int K, int kWave = kLanes>
void product(Wave& wave, const Instruction& instruction) {
  alignas(64) float a[K][N], b[K][N];
  unpack<kA, kWave>(wave, instruction.operands[1], a);
  unpack<kB, kWave>(wave, instruction.operands[2], b);
  if (kWave == 32 && wave.exec() != wave.all_lanes) fail("WMMA needs every lane active");
  if (wave.mode & 3) std::fesetround(FE_TONEAREST);
  multiply<kWave>(wave, instruction, a, b);
  if (kA != f32 && wave.arch == Arch::gfx90a) {
    u32* sums = wave.lanes(instruction.operands[0]);
    for (int i = 0; i < N * N; ++i) sums[i] = bit_cast<u32>(flushed(bit_cast<float>(sums[i])));
  }
}

template <Format kA, Format kB, int N, int K>
void define_shape() {
  constexpr Handler run = product<kA, kB, N, K>;
  const char *a = kFormatNames[kA], *b = kFormatNames[kB];
  if (kA > f32) return define(Name("v_mfma_f32_%dx%dx%d_%s_%s", N, N, K, a, b), run);
  define(Name("v_mfma_f32_%dx%dx%d_%s", N, N, K, a), run);
  // gfx90a spells the same instruction without the last underscore.
  define(Name("v_mfma_f32_%dx%dx%d%s%s", N, N, K, a, kA == bf16 ? "_1k" : ""), run);
}

template <int kPerLane, Format kA, Format kB = kA>
void define_shapes() {
  define_shape<kA, kB, 32, 2 * kPerLane>();
  define_shape<kA, kB, 16, 4 * kPerLane>();
  if constexpr (kPerLane == 8) {
    const char *a = kFormatNames[kA], *b = kFormatNames[kB];
    define(Name("v_wmma_f32_16x16x16_%s", kA > f32 ? Name("%s_%s", a, b).text : a),
           product<kA, kB, 16, 16, 32>);
  }
}

}  // namespace

void define_matrix() {
  define_shapes<1, f32>();
  define_shapes<4, f16>();
  define_shapes<4, bf16>();
  define_shapes<8, f16>();
  define_shapes<8, bf16>();
  define_shapes<8, fp8>();
  define_shapes<8, bf8>();
  define_shapes<8, fp8, bf8>();
  define_shapes<8, bf8, fp8>();
  // Modifiers, which are not modelled, would choose other formats.
  define("v_mfma_f32_32x32x64_f8f6f4", product<fp8, fp8, 32, 64>);
  define("v_mfma_f32_16x16x128_f8f6f4", product<fp8, fp8, 16, 128>);
}

}  // namespace gcn
