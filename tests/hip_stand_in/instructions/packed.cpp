// Instructions that work on two halves at once, and those that mix float16 with float32.
#include <initializer_list>

#include "instructions/bits.hpp"
#include "instructions/lanewise.hpp"

namespace gcn {
namespace {

// One half of a register, or with `wide` of a pair of them.
Operand half_of(Operand operand, bool upper, bool wide) {
  if (!wide) {
    operand.shift = 16 * upper;
    operand.width = 16;
  } else if (operand.count) {
    operand.first += upper;
    operand.count = 1;
  } else if (upper) {
    const bool negative = operand.kind == Operand::integer && i64(operand.constant) < 0;
    operand = {.kind = Operand::integer, .constant = negative ? ~u64{0} : 0};
  }
  return operand;
}

// What source `position` gives to the lower or upper half of the result.
Operand source_for(const Instruction& instruction, int position, bool upper, bool wide) {
  const u32 selects = upper ? instruction.op_sel_hi : instruction.op_sel;
  Operand source = half_of(instruction.operands[1 + position], selects >> position & 1, wide);
  source.negate = (upper ? instruction.neg_hi : instruction.neg_lo) >> position & 1;
  return source;
}

template <class T>
void write_half(Wave& wave, Instruction instruction, bool upper, bool wide,
                const Lanes<T>& values) {
  instruction.keeps_other_half = true;
  write(wave, instruction, half_of(instruction.operands[0], upper, wide), values);
}

template <class Function, class Result, class... Source>
constexpr Handler packed_handler(Result (Function::*)(Source...) const) {
  return [](Wave& wave, const Instruction& instruction) {
    constexpr bool kWide = std::is_same_v<Result, float>;
    auto compute = [&]<size_t... I>(bool upper, std::index_sequence<I...>) {
      return map_lanes<Function>(read<Source>(wave, source_for(instruction, I, upper, kWide))...);
    };
    constexpr std::index_sequence_for<Source...> kSources;
    const Lanes<Result> halves[] = {compute(false, kSources), compute(true, kSources)};
    for (int upper = 0; upper < 2; ++upper)
      write_half(wave, instruction, upper, kWide, halves[upper]);
  };
}

template <class Function>
void packed(const char* name, Function, u32 traits = Opcode::plain) {
  define(name, packed_handler(&Function::operator()),
         traits | Opcode::packed | Lanewise<Function>::kTraits);
}

template <class Larger>
void packed_extremes(const char* min, const char* max, Larger) {
  packed(Name("v_pk_%s_f16", min), [](Half a, Half b) { return Half{-Larger{}(-a, -b)}; });
  packed(Name("v_pk_%s_f16", max), [](Half a, Half b) { return Half{Larger{}(a, b)}; });
}

// Each source gives one word, which op_sel alone picks.
void move_pair(Wave& wave, const Instruction& instruction) {
  const Lanes<u32> words[] = {read<u32>(wave, source_for(instruction, 0, false, true)),
                              read<u32>(wave, source_for(instruction, 1, false, true))};
  for (int upper = 0; upper < 2; ++upper) write_half(wave, instruction, upper, true, words[upper]);
}

// op_sel_hi marks the sources that are float16, and is all zeros unless given.
Lanes<float> mixed_fma(Wave& wave, const Instruction& instruction) {
  auto source = [&](int position) {
    const Operand& operand = instruction.operands[1 + position];
    if (instruction.op_sel_hi < 0 || !(instruction.op_sel_hi >> position & 1)) {
      return read<float>(wave, operand);
    }
    const Operand half = half_of(operand, instruction.op_sel >> position & 1, false);
    return bit_cast<Lanes<float>>(read<Half>(wave, half));
  };
  constexpr auto fma = [](float a, float b, float c) { return __builtin_fmaf(a, b, c); };
  return map_lanes<decltype(fma)>(source(0), source(1), source(2));
}

template <bool kUpper>
void mixed_fma_to_half(Wave& wave, const Instruction& instruction) {
  write_half(wave, instruction, kUpper, false, bit_cast<Lanes<Half>>(mixed_fma(wave, instruction)));
}

// The sum of two products of 16-bit floats and a float32. gfx90a's has no subnormals, and only
// the float16 kind.
template <float (*kWiden)(u32)>
void dot(Wave& wave, const Instruction& instruction) {
  if (instruction.dpp) fail("DPP is not modelled for this opcode");
  auto sums = read<float>(wave, source_for(instruction, 2, false, true));
  const bool flushes = wave.arch == Arch::gfx90a;
  auto widen = [=](u32 bits) { return kWiden(flushes ? flushed_half(bits) : bits); };
  for (int upper = 0; upper < 2; ++upper) {
    const auto a = read<u16>(wave, source_for(instruction, 0, upper, false));
    const auto b = read<u16>(wave, source_for(instruction, 1, upper, false));
    for (int i = 0; i < kLanes; ++i) sums[i] = __builtin_fmaf(widen(a[i]), widen(b[i]), sums[i]);
  }
  if (flushes) {
    for (float& sum : sums.lane) sum = flushed(sum);
  }
  write_results(wave, instruction, sums);
}

template <float (*kWiden)(u32)>
void define_dot(const char* type) {
  define(Name("v_dot2_f32_%s", type), dot<kWiden>, Opcode::packed);
  define(Name("v_dot2c_f32_%s", type), dot<kWiden>, Opcode::packed | Opcode::reads_destination);
}

}  // namespace

void define_packed() {
  packed("v_pk_add_f32", [](float a, float b) { return a + b; });
  packed("v_pk_mul_f32", [](float a, float b) { return a * b; });
  packed("v_pk_fma_f32", [](float a, float b, float c) { return __builtin_fmaf(a, b, c); });
  define("v_pk_mov_b32", move_pair, Opcode::packed);

  packed("v_pk_add_f16", [](Half a, Half b) { return Half{a + b}; });
  packed("v_pk_mul_f16", [](Half a, Half b) { return Half{a * b}; });
  packed("v_pk_fma_f16", [](Half a, Half b, Half c) { return fma_half(a, b, c); });
  packed(
      "v_pk_fmac_f16", [](Half a, Half b, Half c) { return fma_half(a, b, c); },
      Opcode::reads_destination);
  packed_extremes("min", "max", [](float a, float b) { return max_number(a, b); });
  packed_extremes("min_num", "max_num", [](float a, float b) { return max_of_numbers(a, b); });
  packed_extremes("minimum", "maximum", [](float a, float b) { return maximum(a, b); });
  for (const char* type : {"u16", "i16"}) {
    packed(Name("v_pk_add_%s", type), [](u16 a, u16 b) { return u16(a + b); });
    packed(Name("v_pk_sub_%s", type), [](u16 a, u16 b) { return u16(a - b); });
    packed(Name("v_pk_mad_%s", type), [](u16 a, u16 b, u16 c) { return u16(u32{a} * b + c); });
  }
  packed("v_pk_mul_lo_u16", [](u16 a, u16 b) { return u16(u32{a} * b); });
  packed("v_pk_min_u16", [](u16 a, u16 b) { return smaller(a, b); });
  packed("v_pk_max_u16", [](u16 a, u16 b) { return larger(a, b); });
  packed("v_pk_min_i16", [](i16 a, i16 b) { return smaller(a, b); });
  packed("v_pk_max_i16", [](i16 a, i16 b) { return larger(a, b); });
  packed("v_pk_ashrrev_i16", [](u16 by, i16 a) { return i16(a >> by % 16); });
  packed("v_pk_lshlrev_b16", [](u16 by, u16 a) { return u16(a << by % 16); });
  packed("v_pk_lshrrev_b16", [](u16 by, u16 a) { return u16(a >> by % 16); });

  define_dot<from_half>("f16");
  define_dot<from_bfloat16>("bf16");

  constexpr Handler to_float = [](Wave& wave, const Instruction& instruction) {
    write_results(wave, instruction, mixed_fma(wave, instruction));
  };
  define("v_fma_mix_f32", to_float, Opcode::packed);
  define("v_fma_mixlo_f16", mixed_fma_to_half<false>, Opcode::packed);
  define("v_fma_mixhi_f16", mixed_fma_to_half<true>, Opcode::packed);
}

}  // namespace gcn
