#include "interpreter/wait_states.hpp"

namespace gcn {
namespace {

constexpr u32 kLongestWait = 19;
constexpr int kImplied = 99;  // the position of M0 in a direct load, whose text leaves it out

bool is_vector_alu(Unit unit) { return unit >= Unit::vector && unit <= Unit::lane_read; }
bool is_matrix(Unit unit) { return unit >= Unit::matrix16 && unit <= Unit::float_matrix32; }
bool is_wide_store(Unit unit) {
  return unit == Unit::wide_store || unit == Unit::offset_wide_store;
}
bool is_memory(Unit unit) { return unit == Unit::memory || is_wide_store(unit); }

// From "Manually Inserted Wait States" and the matrix dependency tables of the CDNA references:
// how many instructions must separate one of unit `first` from a later use as operand `position`.
u32 required(Arch arch, Unit first, const Instruction& second, const Operand& operand,
             int position) {
  const bool writes = position < second.destination_count, cdna2 = arch == Arch::gfx90a;
  if (is_matrix(first)) {
    const bool accumulates = is_matrix(second.unit) && (writes || position == 3);
    if (accumulates) return 0;
    if (first >= Unit::float_matrix16) return (first == Unit::float_matrix32 ? 16 : 8) + 2 + cdna2;
    const u32 passes = (first == Unit::matrix32 ? 8 : 4) << cdna2;
    return passes + 3 + (arch == Arch::gfx950);
  }
  if (is_wide_store(first)) {
    return writes && is_vector_alu(second.unit) ? 1 + (first == Unit::wide_store) - cdna2 : 0;
  }
  if (first == Unit::scalar) return position == kImplied;
  if (!is_vector_alu(first)) return 0;
  if (second.unit == Unit::lane_swap) return 2;  // which reads both its destinations
  if (writes) return 0;
  if (operand.kind == Operand::scalar) {
    if (is_memory(second.unit)) return 5;
    const bool names_lane = second.unit == Unit::lane_read || second.unit == Unit::lane_write;
    if (names_lane && position == 2) return 4;
    if (second.unit == Unit::division_end && operand.first == kVcc) return 4;
    return !cdna2 && is_vector_alu(second.unit) ? 2 : 0;
  }
  if (is_matrix(second.unit) || (second.dpp && position == second.destination_count)) return 2;
  if (cdna2 || !is_vector_alu(second.unit)) return 0;
  return second.unit == Unit::lane_read ||
         (first == Unit::transcendental && second.unit != Unit::transcendental);
}

}  // namespace

void WaitStates::note(const Operand& operand, Unit unit) {
  for (int reg = operand.first; reg < operand.first + operand.count; ++reg)
    last_[reg] = {time_, unit};
}

void WaitStates::step(Arch arch, const Instruction& instruction) {
  if (arch == Arch::gfx12) return gfx12_.step(instruction);
  auto check = [&](const Operand& operand, int position) {
    for (int reg = operand.first; reg < operand.first + operand.count; ++reg) {
      const u32 between = time_ - last_[reg].time;
      if (between >= kLongestWait) continue;
      if (const u32 needed = required(arch, last_[reg].unit, instruction, operand, position);
          between < needed) {
        fail("%s needs %u wait states after its last use and has %u", register_name(reg).text,
             needed, between);
      }
    }
  };
  for (int i = 0; i < instruction.operand_count; ++i) check(instruction.operands[i], i);
  if (instruction.lds) check({Operand::scalar, 1, kM0}, kImplied);
  time_ += instruction.unit == Unit::nop ? 1 + instruction.immediate() % 16 : 1;
  for (int i = 0; i < instruction.destination_count; ++i)
    note(instruction.operands[i], instruction.unit);
  if (instruction.unit == Unit::scalar) note(instruction.operands[0], Unit::scalar);
  if (is_wide_store(instruction.unit)) {
    // The data is the first operand of a buffer store, and the second of the other kinds.
    note(instruction.operands[instruction.operands[0].count < 3], instruction.unit);
  }
}

}  // namespace gcn
