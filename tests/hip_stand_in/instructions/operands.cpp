#include "instructions/operands.hpp"

#include <type_traits>

namespace gcn {
namespace {

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, Half>;
template <class T>
constexpr bool kIsFloat = kIsHalf<T> || std::is_floating_point_v<T>;
template <class T>
constexpr int kBits = kIsHalf<T> ? 16 : 8 * sizeof(T);

template <class T>
bool flushes(const Wave& wave, bool output) {
  return !(wave.mode >> ((std::is_same_v<T, float> ? 4 : 6) + output) & 1);
}

template <class T>
T flush(T value) {
  constexpr T kSmallest = sizeof(T) == 4 ? 0x1p-126 : 0x1p-1022;
  return (value < kSmallest) & (value > -kSmallest) ? value * 0 : value;
}

template <class T, class Change>
void update(Lanes<T>& lanes, Change change) {
  for (T& value : lanes.lane) value = change(value);
}

template <class Word>
void apply_sign(Lanes<Word>& words, const Operand& operand, int bits) {
  if (!operand.absolute && !operand.negate) return;
  const Word keep = ~(Word{operand.absolute} << (bits - 1)),
             flip = Word{operand.negate} << (bits - 1);
  update(words, [=](Word word) { return (word & keep) ^ flip; });
}

Lanes<u32> read_word(Wave& wave, const Operand& operand, int bits) {
  Lanes<u32> words;
  if (operand.kind == Operand::vector) {
    std::memcpy(words.lane, wave.lanes(operand), sizeof words);
  } else {
    u32 value = wave.scalar(operand);
    if (operand.kind == Operand::real && bits == 16) value = to_half(bit_cast<float>(value), 0);
    for (u32& word : words.lane) word = value;
  }
  if (const u32 shift = operand.shift, width = operand.width; operand.sign_extend) {
    update(words, [=](u32 word) { return sign_extend(word >> shift, width); });
  } else if (width < 32) {
    update(words, [=](u32 word) { return word >> shift & ((1u << width) - 1); });
  }
  apply_sign(words, operand, bits);
  return words;
}

Lanes<u64> read_pair(Wave& wave, const Operand& operand, bool is_float) {
  Lanes<u64> pairs;
  if (operand.kind == Operand::vector) {
    const u32 *low = wave.lanes(operand), *high = wave.lanes(operand, 1);
    for (int i = 0; i < kLanes; ++i) pairs[i] = low[i] | u64{high[i]} << 32;
  } else {
    u64 value = operand.kind == Operand::scalar ? wave.scalar(operand) : operand.constant;
    // A literal, unlike an inline integer, is the upper half of a float64.
    if (is_float && operand.kind == Operand::integer && i64(value) > 64) value <<= 32;
    for (u64& pair : pairs.lane) pair = value;
  }
  apply_sign(pairs, operand, 64);
  return pairs;
}

u64 enabled_lanes(const Wave& wave, const Instruction& instruction) {
  return instruction.dpp ? dpp_enabled_lanes(wave, instruction) : wave.exec();
}

void write_word(u32* target, const Lanes<u32>& words, u64 enabled) {
  if (enabled == ~0u) return void(std::memcpy(target, words.lane, sizeof words / 2));
  if (~enabled) return for_each_lane(enabled, [&](int i) { target[i] = words[i]; });
  std::memcpy(target, words.lane, sizeof words);
}

void place_field(Lanes<u32>& words, const u32* old, u32 shift, u32 width,
                 Instruction::Unused rest) {
  const u32 field = ((1u << width) - 1) << shift, kept = rest == Instruction::preserve ? ~field : 0;
  if (rest == Instruction::extend) {
    return update(words, [=](u32 word) { return u32(sign_extend(word, width)) << shift; });
  }
  for (int i = 0; i < kLanes; ++i) words[i] = (words[i] << shift & field) | (old[i] & kept);
}

// gfx9 ignores the scale in IEEE mode. On gfx12 it leaves no subnormal or -0, whatever the mode.
template <class T>
void apply_output_modifiers(Lanes<T>& values, Arch arch, const Instruction& instruction) {
  const float scale = float(instruction.multiply) / instruction.divide;
  if (scale != 1 && arch == Arch::gfx12) {
    constexpr double kSmallest = kIsHalf<T> ? 0x1p-14 : sizeof(T) == 4 ? 0x1p-126 : 0x1p-1022;
    update(values, [=](T value) {
      const auto scaled = value * scale;
      return scaled < kSmallest && scaled > -kSmallest ? T{0} : T{scaled};
    });
  }
  if (instruction.clamp) update(values, [](T x) { return x > 1 ? T{1} : x > 0 ? x : T{0}; });
}

}  // namespace

template <class T>
Lanes<T> read(Wave& wave, const Operand& operand) {
  Lanes<T> values;
  if constexpr (std::is_same_v<T, Bit>) {
    const u64 mask = wave.scalar(operand);
    for (u32 i = 0; i < 32; ++i) values[i] = {u32(mask) >> i & 1};
    for (u32 i = 0; i < 32; ++i) values[32 + i] = {u32(mask >> 32) >> i & 1};
  } else if constexpr (kBits<T> == 64) {
    values = bit_cast<Lanes<T>>(read_pair(wave, operand, kIsFloat<T>));
  } else if constexpr (kBits<T> == 32) {
    values = bit_cast<Lanes<T>>(read_word(wave, operand, 32));
  } else {
    Lanes<u32> words = read_word(wave, operand, 16);
    if (kIsHalf<T> && flushes<T>(wave, false)) update(words, flushed_half);
    for (int i = 0; i < kLanes; ++i) values[i] = kIsHalf<T> ? T(from_half(words[i])) : T(words[i]);
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (flushes<T>(wave, false)) update(values, [](T value) { return flush(value); });
  }
  return values;
}

template <class T>
void write(Wave& wave, const Instruction& instruction, const Operand& operand,
           const Lanes<T>& results) {
  const u64 enabled = enabled_lanes(wave, instruction);
  Lanes<T> values = results;
  if constexpr (kIsFloat<T>) {
    apply_output_modifiers(values, wave.arch, instruction);
  } else if (instruction.clamp) {
    fail("clamp is not modelled for this opcode");
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (flushes<T>(wave, true)) update(values, [](T value) { return flush(value); });
  }

  Lanes<u32> words;
  if constexpr (std::is_same_v<T, Bit>) {
    if (operand.first == kScc) return wave.set_scalar(operand, values[0]);
    u32 low = 0, high = 0;
    for (u32 i = 0; i < 32; ++i) low |= values[i].set << i, high |= values[32 + i].set << i;
    wave.set_scalar(operand, (low | u64{high} << 32) & enabled);
  } else if constexpr (kBits<T> == 64) {
    for (int half = 0; half < 2; ++half) {
      for (int i = 0; i < kLanes; ++i) words[i] = bit_cast<u64>(values[i]) >> 32 * half;
      write_word(wave.lanes(operand, half), words, enabled);
    }
  } else {
    if constexpr (kIsHalf<T>) {
      const u32 rounding = bit_field(wave.mode, 2, 2);
      for (int i = 0; i < kLanes; ++i) words[i] = to_half(values[i], rounding);
      if (flushes<T>(wave, true)) update(words, flushed_half);
    } else if constexpr (kBits<T> == 16) {
      for (int i = 0; i < kLanes; ++i) words[i] = u16(values[i]);
    } else {
      words = bit_cast<Lanes<u32>>(values);
    }
    if (operand.kind != Operand::vector) return wave.set_scalar(operand, words[0]);
    if (kBits<T> == 16 && instruction.keeps_other_half) {
      place_field(words, wave.lanes(operand), operand.shift, 16, Instruction::preserve);
    } else if (operand.width < 32) {
      place_field(words, wave.lanes(operand), operand.shift, operand.width,
                  instruction.unused_bits);
    }
    write_word(wave.lanes(operand), words, enabled);
  }
}

#define INSTANTIATE(T)                           \
  template Lanes<T> read(Wave&, const Operand&); \
  template void write(Wave&, const Instruction&, const Operand&, const Lanes<T>&)
INSTANTIATE(u16);
INSTANTIATE(i16);
INSTANTIATE(u32);
INSTANTIATE(i32);
INSTANTIATE(u64);
INSTANTIATE(i64);
INSTANTIATE(Half);
INSTANTIATE(float);
INSTANTIATE(double);
INSTANTIATE(Bit);

}  // namespace gcn
