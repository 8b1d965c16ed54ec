// Assembly text to operands and modifiers.
#include <algorithm>
#include <cstdlib>

#include "interpreter/program.hpp"

namespace gcn {
namespace {

using Text = std::string_view;

[[noreturn]] void unknown(const char* what, Text text) {
  fail("unknown %s %.*s", what, int(text.size()), text.data());
}

bool strip(Text& text, Text prefix, Text suffix = "") {
  if (!text.starts_with(prefix) || !text.ends_with(suffix)) return false;
  text = text.substr(prefix.size(), text.size() - prefix.size() - suffix.size());
  return true;
}

bool is_one_of(Text text, std::initializer_list<Text> names) {
  return std::ranges::find(names, text) != names.end();
}

// The next word, which ends at a space or comma outside brackets.
Text take_word(Text& text) {
  size_t end = 0;
  for (int depth = 0; end < text.size() && (depth || (text[end] != ' ' && text[end] != ','));) {
    const char letter = text[end++];
    depth += (letter == '(' || letter == '[') - (letter == ')' || letter == ']');
  }
  const Text word = text.substr(0, end);
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(", ", end)));
  return word;
}

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
u64 number(Text text) { return std::strtoull(text.data(), nullptr, 0); }

constexpr Operand scalar(u16 first, u8 count) { return {Operand::scalar, count, first}; }
constexpr Operand aperture(u64 upper) {
  return {.kind = Operand::integer, .constant = upper << 32};
}

constexpr std::pair<Text, Operand> kNamedOperands[] = {
    {"off", {}},
    {"null", {}},
    {"vcc", scalar(kVcc, 2)},
    {"vcc_lo", scalar(kVcc, 1)},
    {"vcc_hi", scalar(kVcc + 1, 1)},
    {"exec", scalar(kExec, 2)},
    {"exec_lo", scalar(kExec, 1)},
    {"exec_hi", scalar(kExec + 1, 1)},
    {"m0", scalar(kM0, 1)},
    {"src_scc", scalar(kScc, 1)},
    {"flat_scratch_lo", scalar(kFlatScratch, 1)},
    {"flat_scratch_hi", scalar(kFlatScratch + 1, 1)},
    {"src_shared_base", aperture(kSharedAperture)},
    {"src_private_base", aperture(kPrivateAperture)},
};

void select_bits(Operand& operand, Text selector) {
  operand.width = strip(selector, "BYTE_") ? 8 : strip(selector, "WORD_") ? 16 : 32;
  operand.shift = operand.width * number(selector);
}

// False if the word is no operand.
bool parse_operand(Text word, Operand& operand) {
  const bool is_number = is_digit(word[word[0] == '-']);
  const bool negate = strip(word, "neg(", ")") || (!is_number && strip(word, "-"));
  const bool absolute = strip(word, "|", "|") || strip(word, "abs(", ")");
  const bool extend = strip(word, "sext(", ")");
  strip(word, "lit(", ")");

  if (is_digit(word[word[0] == '-'])) {
    const bool real = word.find('.') != word.npos;
    operand.kind = real ? Operand::real : Operand::integer;
    operand.constant = real ? bit_cast<u64>(std::strtod(word.data(), nullptr)) : number(word);
  } else if (word.size() > 1 && is_one_of(word.substr(0, 1), {"s", "v", "a"}) &&
             (is_digit(word[1]) || word[1] == '[')) {
    const bool range = word[1] == '[';
    const u64 first = number(word.substr(1 + range));
    operand.kind = word[0] == 's' ? Operand::scalar : Operand::vector;
    operand.first = first + (word[0] == 's' ? 0 : word[0] == 'v' ? kFirstVgpr : kFirstAgpr);
    operand.count = range ? number(word.substr(word.find(':') + 1)) - first + 1 : 1;
    if (word.ends_with(".h")) select_bits(operand, "WORD_1");
  } else if (strip(word, "ttmp") && is_digit(word[0])) {
    operand = scalar(kFirstTemporary + number(word), 1);
  } else {
    const auto* named = std::begin(kNamedOperands);
    while (named->first != word) {
      if (++named == std::end(kNamedOperands)) return false;
    }
    operand = named->second;
  }
  operand.negate = negate;
  operand.absolute = absolute;
  operand.sign_extend = extend;
  return true;
}

constexpr std::pair<Text, i32 Instruction::*> kModifiers[] = {
    {"offset", &Instruction::offset},
    {"offset0", &Instruction::offset0},
    {"offset1", &Instruction::offset1},
    {"op_sel", &Instruction::op_sel},
    {"op_sel_hi", &Instruction::op_sel_hi},
    {"neg_lo", &Instruction::neg_lo},
    {"neg_hi", &Instruction::neg_hi},
    {"offen", &Instruction::offen},
    {"lds", &Instruction::lds},
    {"clamp", &Instruction::clamp},
    {"mul", &Instruction::multiply},
    {"div", &Instruction::divide},
    {"bitop3", &Instruction::bitop3},
    {"fi", &Instruction::fetch_inactive},
};

// A bare name means 1, and "[0,1,1]" a bit for each entry.
i32 modifier_value(Text value) {
  if (!strip(value, "[", "]")) return value.empty() ? 1 : number(value);
  i32 bits = 0;
  for (size_t i = 0; i < value.size(); i += 2) bits |= (value[i] == '1') << i / 2;
  return bits;
}

void parse_modifier(Text word, Instruction& instruction) {
  Operand* sources = instruction.operands + instruction.destination_count;
  const Text name = word.substr(0, word.find_first_of(":("));
  const Text value = word.substr(std::min(word.size(), name.size() + 1));
  for (const auto& [known, field] : kModifiers) {
    if (name != known) continue;
    instruction.*field = modifier_value(value);
    return;
  }
  if (name == "dst_sel") return select_bits(instruction.operands[0], value);
  if (name == "src0_sel") return select_bits(sources[0], value);
  if (name == "src1_sel") return select_bits(sources[1], value);
  if (name == "byte_sel") return select_bits(sources[0], std::string("BYTE_") + value[0]);
  if (name == "dst_unused") {
    instruction.unused_bits = value == "UNUSED_PAD"    ? Instruction::pad
                              : value == "UNUSED_SEXT" ? Instruction::extend
                                                       : Instruction::preserve;
    return;
  }
  instruction.returns |= is_one_of(name, {"glc", "sc0"}) || value.ends_with("RETURN");
  instruction.dpp8 |= name == "dpp8";
  const bool cache_policy =
      is_one_of(name, {"glc", "slc", "scc", "sc0", "sc1", "nt", "th", "scope"});
  const bool read_from_encoding =
      instruction.dpp || is_one_of(name, {"vmcnt", "lgkmcnt", "expcnt", "hwreg"});
  if (!cache_policy && !read_from_encoding) unknown("operand or modifier", word);
}

// Outside packed instructions, op_sel picks the upper half of each source and of the destination.
void apply_op_sel(Instruction& instruction) {
  const int count = instruction.operand_count;
  for (int i = 0; i < count; ++i) {
    if (instruction.op_sel >> i & 1) select_bits(instruction.operands[(i + 1) % count], "WORD_1");
  }
}

bool mentions(Text name, std::initializer_list<Text> parts) {
  return std::ranges::any_of(parts, [&](Text part) { return name.find(part) != name.npos; });
}

// Those that wait states concern, which leaves out the scalar unit's.
int destination_count(Text name, u32 traits) {
  if (!name.starts_with("v_")) return traits & Opcode::loads ? 1 : 0;
  return mentions(name, {"_co_", "div_scale", "mad_u64", "mad_i64", "swap"}) ? 2 : 1;
}

Unit unit_of(Text name, const Instruction& instruction) {
  if (name == "s_nop") return Unit::nop;
  if (mentions(name, {"store_dwordx3", "store_dwordx4"})) {
    const bool has_scalar_offset = name[0] == 'b' && instruction.operands[3].count;
    return has_scalar_offset ? Unit::offset_wide_store : Unit::wide_store;
  }
  if (mentions(name, {"buffer_", "global_", "scratch_", "flat_"})) return Unit::memory;
  if (name.starts_with("s_") && instruction.operands[0].first == kM0 && !mentions(name, {"cmp"})) {
    return Unit::scalar;
  }
  if (!name.starts_with("v_")) return Unit::other;
  if (mentions(name, {"mfma"})) {
    const bool is_large = mentions(name, {"32x32"});
    if (name.ends_with("f32")) return is_large ? Unit::float_matrix32 : Unit::float_matrix16;
    return is_large ? Unit::matrix32 : Unit::matrix16;
  }
  if (mentions(name, {"readlane", "readfirstlane"})) return Unit::lane_read;
  if (mentions(name, {"writelane"})) return Unit::lane_write;
  if (mentions(name, {"permlane"})) return Unit::lane_swap;
  if (mentions(name, {"div_fmas"})) return Unit::division_end;
  const bool transcendental =
      mentions(name, {"v_exp", "v_log", "v_rcp", "v_rsq", "v_sqrt", "v_sin", "v_cos"});
  return transcendental ? Unit::transcendental : Unit::vector;
}

// Scalar floats go by vector names in the tables, so this needs the name as it was written.
void classify_for_gfx12(Text written, Instruction& instruction) {
  if (written == "s_wait_alu") {
    instruction.unit = Unit::alu_wait;
  } else if (written.starts_with("s_load")) {
    instruction.unit = Unit::scalar_memory;
  } else if (written.starts_with("s_")) {
    instruction.unit = Unit::scalar;
    const bool only_reads = mentions(written, {"cmp", "branch", "setpc", "setreg", "prefetch"});
    instruction.destination_count = !only_reads || instruction.operands[0].first == kScc;
  } else if (written.starts_with("v_")) {
    instruction.unit = written.starts_with("v_wmma") ? Unit::matrix16 : Unit::vector;
    instruction.keeps_other_half = true;
  } else if (!written.starts_with("ds_")) {
    instruction.unit = Unit::memory;
  }
}

}  // namespace

void parse_instruction(Text text, Arch arch, Instruction& instruction) {
  const bool is_gfx12 = arch == Arch::gfx12;
  Text mnemonic = take_word(text);
  instruction.dpp = strip(mnemonic, "", "_dpp");
  for (Text suffix : {"_e32", "_e64", "_sdwa"}) strip(mnemonic, "", suffix);
  const std::string name = is_gfx12 ? name_in_tables(mnemonic) : std::string(mnemonic);
  const Opcode* opcode = find_opcode(name.c_str());
  if (!opcode) unknown("opcode", mnemonic);

  // What these print as labels or symbols is taken from the encoding.
  if (mentions(name, {"branch", "_alu", "sendmsg"})) text = {};
  instruction.destination_count = destination_count(name, opcode->traits);
  auto append = [&](const Operand& operand) {
    instruction.operands[instruction.operand_count++] = operand;
  };
  if (is_gfx12 && mnemonic.starts_with("v_cmpx")) append(scalar(kExec, 1));
  if (mnemonic.starts_with("s_cmp") && name.starts_with("v_")) append(scalar(kScc, 1));
  while (!text.empty()) {
    const Text word = take_word(text);
    if (Operand operand; parse_operand(word, operand)) {
      append(operand);
    } else {
      parse_modifier(word, instruction);
    }
  }

  if (const Opcode* saturating = instruction.clamp ? find_opcode((name + " clamp").c_str()) : 0) {
    opcode = saturating;
    instruction.clamp = 0;
  }
  if (const Opcode* returning = instruction.returns ? find_opcode((name + " return").c_str()) : 0) {
    opcode = returning;
    instruction.destination_count = destination_count(name, opcode->traits);
  }
  instruction.opcode = *opcode;
  if (!(opcode->traits & Opcode::packed)) apply_op_sel(instruction);
  if (opcode->traits & Opcode::reads_destination) append(instruction.operands[0]);
  if (opcode->traits & Opcode::reads_scc) append(scalar(kScc, 1));
  if (opcode->traits & Opcode::reads_vcc || mnemonic == "v_dual_cndmask_b32") {
    append(scalar(kVcc, wave_size(arch) / 32));
  }
  instruction.keeps_other_half =
      opcode->traits & Opcode::keeps_other_half ||
      (instruction.operand_count == 4 && !(opcode->traits & Opcode::clears_other_half));
  if (instruction.lds) {
    instruction.opcode.traits &= ~Opcode::loads;
    instruction.destination_count = 0;
  }
  instruction.unit = unit_of(name, instruction);
  if (is_gfx12) classify_for_gfx12(mnemonic, instruction);
}

}  // namespace gcn
