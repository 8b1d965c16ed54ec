// A decoded instruction, and the table from which it takes its meaning.
#pragma once

#include "interpreter/basics.hpp"

namespace gcn {

struct Wave;
struct Instruction;

// All registers share one numbering. The scalar part follows the hardware's operand encoding.
enum Register : u16 {
  kFlatScratch = 102,
  kVcc = 106,
  kFirstTemporary = 108,  // TTMP0
  kM0 = 124,
  kExec = 126,
  kScc = 128,
  kFirstVgpr = 130,
  kFirstAgpr = kFirstVgpr + 256,
  kRegisterCount = kFirstAgpr + 256,
};

// Flat addresses whose upper half is one of these lie in LDS or in scratch.
constexpr u32 kSharedAperture = 0x10000, kPrivateAperture = 0x20000;

struct Operand {
  enum Kind : u8 { off, scalar, vector, integer, real } kind = off;
  u8 count = 0;  // of registers
  u16 first = 0;
  u8 shift = 0, width = 32;  // the bits that SDWA or op_sel picks
  bool negate = false, absolute = false, sign_extend = false;
  u64 constant = 0;  // a double's bits if `real`, since the instruction decides its format
};

using Handler = void (*)(Wave&, const Instruction&);

struct Opcode {
  enum Trait : u32 {
    plain = 0,
    // Sources that the assembly text leaves out. The decoder appends them to the operands.
    reads_destination = 1,
    reads_scc = 2,
    reads_vcc = 4,
    loads = 8,           // operand 0 is written when the access returns
    packed = 16,         // interprets op_sel itself
    rounds_as_f64 = 32,  // by the mode field that float16 and float64 share
    // Exceptions to the rule that a 16-bit result keeps the other half if it has three sources.
    keeps_other_half = 64,
    clears_other_half = 128,
  };
  Handler run;
  u32 traits;
  const void* row;  // of a table, for a handler that serves many opcodes
};

// As far as wait states tell instructions apart.
enum class Unit : u8 {
  other,
  nop,
  alu_wait,
  scalar,         // on gfx9, only one that writes M0
  scalar_memory,  // told from `other` only on gfx12
  vector,
  transcendental,
  division_end,  // v_div_fmas
  lane_swap,
  lane_write,
  lane_read,
  matrix16,
  matrix32,
  float_matrix16,  // with float32 factors
  float_matrix32,
  memory,
  wide_store,         // which reads its data late
  offset_wide_store,  // less late, for a buffer with an offset in a scalar register
};

struct Instruction {
  Opcode opcode{};
  Operand operands[6];
  int operand_count = 0, destination_count = 0;
  Unit unit = Unit::other;
  u32 encoding[3] = {};
  u32 address = 0, size = 0;  // within the code object

  i32 offset = 0, offset0 = 0, offset1 = 0;
  i32 op_sel = 0, op_sel_hi = -1, neg_lo = 0, neg_hi = 0;  // a bit for each source
  i32 offen = 0, lds = 0, clamp = 0, multiply = 1, divide = 1, bitop3 = 0;
  i32 dpp8 = 0, fetch_inactive = 0;
  bool dpp = false, returns = false, keeps_other_half = false;
  enum Unused : u8 { pad, extend, preserve } unused_bits = pad;  // of a partly written register

  u16 immediate() const { return encoding[0]; }
  u32 dpp_word() const { return encoding[size / 4 - 1]; }
};

// `name` has no encoding suffix (_e32, _sdwa). "NAME clamp" is the saturating form of NAME, and
// "NAME return" the form of an atomic that gives back the old value.
void define(const char* name, Handler, u32 traits = Opcode::plain, const void* row = nullptr);
const Opcode* find_opcode(const char* name);

// The name of an opcode or register, put together as by printf.
struct Name {
  [[gnu::format(printf, 2, 3)]] explicit Name(const char* format, ...);
  operator const char*() const { return text; }
  char text[48];
};

inline Name register_name(int reg) {
  if (reg == kM0) return Name("m0");
  if (reg < kFirstVgpr) return Name("s%d", reg);
  return reg < kFirstAgpr ? Name("v%d", reg - kFirstVgpr) : Name("a%d", reg - kFirstAgpr);
}

// One for each file in instructions/.
void define_scalar();
void define_control();
void define_integer();
void define_float();
void define_extremes();
void define_division();
void define_compare();
void define_convert();
void define_float8();
void define_packed();
void define_cross_lane();
void define_matrix();
void define_lds();
void define_memory();

}  // namespace gcn
