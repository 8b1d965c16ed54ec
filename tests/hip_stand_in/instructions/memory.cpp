// Loads, stores and atomics of device memory: scalar, buffer, global, scratch and flat. The vector
// kinds differ only in how they find a lane's bytes, which each of the classes below does.
#include <cfenv>
#include <initializer_list>
#include <string_view>

#include "instructions/atomics.hpp"
#include "instructions/formats.hpp"
#include "instructions/transfer.hpp"
#include "interpreter/lds.hpp"
#include "interpreter/traffic.hpp"

namespace gcn {
namespace {

u8* scratch_bytes(Wave& wave, int lane, u32 offset, u32 size) {
  if (offset % 4 + size > 4) fail("a scratch access that straddles words is not modelled");
  const u64 position = (u64{offset} / 4 * kLanes + lane) * 4 + offset % 4;
  if (position >= wave.scratch.size) {
    fail("offset %u lies outside the lane's %u bytes of scratch", offset,
         u32(wave.scratch.size / kLanes));
  }
  return wave.scratch.bytes + position;
}

enum Access { kLoad, kStore, kUpdate };

// What the classes share. `bytes(lane, at, size, access)` is null for a dropped access.
struct Addressing {
  Addressing(Wave& wave, const Instruction& instruction, const Operand& per_lane)
      : wave(wave), offset(instruction.offset), per_lane(per_lane) {}

  u64 lane_part(int lane) const {
    if (per_lane.kind == Operand::off) return 0;
    const u64 low = wave.lanes(per_lane)[lane];
    return per_lane.count == 1 ? low : low | u64{wave.lanes(per_lane, 1)[lane]} << 32;
  }
  static const Operand& last(const Instruction& instruction, int skipped = 0) {
    return instruction.operands[instruction.operand_count - 1 - skipped];
  }

  Wave& wave;
  const i32 offset;
  const Operand per_lane;
};

// Operands: [data,] offsets, descriptor, scalar offset.
struct Buffer : Addressing {
  static constexpr const char* kName = "buffer";
  static constexpr int kStoredOperand = 0;

  Buffer(Wave& wave, const Instruction& instruction, bool)
      : Addressing(wave, instruction, last(instruction, 2)) {
    const u32* descriptor = &wave.sgprs[last(instruction, 1).first];
    const u32 scalar_offset = wave.scalar(last(instruction));
    base = (load_as<u64>(descriptor) & 0xffff'ffff'ffff) + scalar_offset;
    range = descriptor[2] > scalar_offset ? descriptor[2] - scalar_offset : 0;
    is_scratch = descriptor[1] >> 31;
    if (!wave.exec()) return;
    const bool is_gfx12 = wave.arch == Arch::gfx12;
    // Swizzling, indexing by lane and a row of 64 lanes come together or not at all.
    if (is_scratch ? is_gfx12 || bit_field(descriptor[3], 21, 3) != 7 : descriptor[3] >> 23 & 1) {
      fail("only raw buffers, and gfx9's scratch buffers, are modelled");
    }
    if (is_gfx12 && (descriptor[1] >> 30 || descriptor[3] >> 28 != 3)) {
      fail("of gfx12's range checks, only that of a raw buffer is modelled");
    }
    const u32 format = is_gfx12 ? bit_field(descriptor[3], 12, 6) : bit_field(descriptor[3], 15, 4);
    if (!is_scratch && format == 0) range = 0;  // unbound
  }

  [[gnu::always_inline]] u8* bytes(int lane, u32 at, u32 size, Access) const {
    // Each word is checked by itself, and must end within the range.
    const u64 position = u64{u32(lane_part(lane) + offset)} + at;
    if (is_scratch) {
      return scratch_bytes(wave, lane, (base - wave.scratch.address) / kLanes + position, size);
    }
    return position + size <= range ? wave.memory(base + position, size) : nullptr;
  }

  u64 base;
  u32 range;
  bool is_scratch;
};

// Operands: data and addresses, whichever is written first, then a scalar base.
struct Global : Addressing {
  static constexpr const char* kName = "global";
  static constexpr int kStoredOperand = 1;

  Global(Wave& wave, const Instruction& instruction, bool has_destination)
      : Addressing(wave, instruction, instruction.operands[has_destination]),
        base(wave.scalar(last(instruction)) + offset) {}
  u8* bytes(int lane, u32 at, u32 size, Access) const {
    return wave.memory(base + lane_part(lane) + at, size);
  }

  u64 base;
};

struct Scratch : Global {
  static constexpr const char* kName = "scratch";
  using Global::Global;
  u8* bytes(int lane, u32 at, u32 size, Access) const {
    return scratch_bytes(wave, lane, base + lane_part(lane) + at, size);
  }
};

// Flat accesses also count in lgkmcnt. Leaving that out only makes the waits look weaker.
struct Flat : Addressing {
  static constexpr const char* kName = "flat";
  static constexpr int kStoredOperand = 1;

  Flat(Wave& wave, const Instruction& instruction, bool has_destination)
      : Addressing(wave, instruction, instruction.operands[has_destination]) {}
  u8* bytes(int lane, u32 at, u32 size, Access access) const {
    const u64 address = lane_part(lane) + offset + at;
    if (address >> 32 == kPrivateAperture) return scratch_bytes(wave, lane, address, size);
    if (address >> 32 != kSharedAperture) return wave.memory(address, size);
    if (access == kUpdate) return wave.lds->update(wave, address, size);
    return access == kStore ? wave.lds->write(wave, kLdsAccess, address, size)
                            : const_cast<u8*>(wave.lds->read(wave, address, size));
  }
};

// Bytes outside the block last reached are scratch or LDS, or were dropped.
[[gnu::noinline]] void note_load(const Wave& wave, const u8* bytes, u32 size) {
  const u64 offset = reinterpret_cast<u64>(bytes) - reinterpret_cast<u64>(wave.recent.bytes);
  if (offset < wave.recent.size) traffic->note_load(wave.recent.address + offset, size);
}

template <class Space, class T>
void load(Wave& wave, const Instruction& instruction) {
  const Space space(wave, instruction, !instruction.lds);
  const Operand& target = instruction.operands[0];
  wave.issue(kVectorMemory, instruction.lds ? Operand{} : target);
  const bool watched = traffic;
  const u32 lds_base = bit_field(wave.sgprs[kM0], 0, wave.arch == Arch::gfx950 ? 18 : 16);
  for_each_lane(wave.exec(), [&](int lane) {
    u32 words[T::words];  // apart from the registers, which may also hold the address
    for (u32 word = 0; word < T::words; ++word) {
      const u8* bytes = space.bytes(lane, 4 * word, T::word_size, kLoad);
      if (watched) [[unlikely]]
        note_load(wave, bytes, T::word_size);
      words[word] = bytes ? T::load(bytes) : 0;
    }
    if (instruction.lds) {
      const u32 address = lds_base + instruction.offset + lane * (T::words == 1 ? 4 : 16);
      std::memcpy(wave.lds->write(wave, kVectorMemory, address, sizeof words), words, sizeof words);
    } else {
      for (u32 word = 0; word < T::words; ++word)
        T::place(wave, wave.lanes(target, word)[lane], words[word]);
    }
  });
}

template <class Space, class T>
void store(Wave& wave, const Instruction& instruction) {
  const Space space(wave, instruction, false);
  wave.issue_store();
  for_each_lane(wave.exec(), [&](int lane) {
    for (u32 word = 0; word < T::words; ++word) {
      if (u8* bytes = space.bytes(lane, 4 * word, T::word_size, kStore)) {
        T::store(bytes, wave.lanes(instruction.operands[Space::kStoredOperand], word)[lane]);
      }
    }
  });
}

// A buffer's atomic returns into its data. The data's second half is the value to compare.
template <class Space, bool kReturns>
void update(Wave& wave, const Instruction& instruction) {
  const Atomic& atomic = *static_cast<const Atomic*>(instruction.opcode.row);
  const Space space(wave, instruction, kReturns);
  const Operand& data = instruction.operands[Space::kStoredOperand * (1 + kReturns)];
  const bool compares = 4 * data.count > atomic.size;
  const bool flushes = wave.arch == Arch::gfx90a && atomic.name == std::string_view("add_f32");
  auto flush = [](u32 bits) { return bit_cast<u32>(flushed(bit_cast<float>(bits))); };
  Operand target = kReturns ? instruction.operands[0] : Operand{};
  target.count = kReturns * atomic.size / 4;
  kReturns ? void(wave.issue(kVectorMemory, target)) : wave.issue_store();
  if (wave.mode & 3) std::fesetround(FE_TONEAREST);
  for_each_lane(wave.exec(), [&](int lane) {
    u64 old = 0;
    if (u8* bytes = space.bytes(lane, 0, atomic.size, kUpdate)) {
      if (reinterpret_cast<u64>(bytes) % atomic.size) fail("an atomic's address is not aligned");
      const u64 value = atomic.get(wave, data, lane);
      old = atomic.apply(bytes, value, atomic.get(wave, data, lane, compares));
      if (flushes) Transfer<4>::store(bytes, flush(atomic.combine(flush(old), flush(value), 0)));
    }
    if (kReturns) atomic.put(wave, target, lane, old);
  });
}

template <class Space>
void define_atomics() {
  for (const Atomic& atomic : atomics()) {
    const Name name("%s_atomic_%s", Space::kName, atomic.name);
    define(name, update<Space, false>, Opcode::plain, &atomic);
    define(Name("%s return", name.text), update<Space, true>,
           Space::kStoredOperand ? Opcode::loads : Opcode::plain, &atomic);
  }
}

template <class Space, class T>
void define_access(const char* load_suffix, const char* store_suffix) {
  define(Name("%s_load_%s", Space::kName, load_suffix), load<Space, T>, Opcode::loads);
  if (store_suffix) define(Name("%s_store_%s", Space::kName, store_suffix), store<Space, T>);
}

template <class Space>
void define_space() {
  define_access<Space, Transfer<1>>("ubyte", "byte");
  define_access<Space, Transfer<1, true>>("sbyte", nullptr);
  define_access<Space, Transfer<1, false, kLowerHalf>>("ubyte_d16", nullptr);
  define_access<Space, Transfer<1, true, kLowerHalf>>("sbyte_d16", nullptr);
  define_access<Space, Transfer<1, false, kUpperHalf>>("ubyte_d16_hi", "byte_d16_hi");
  define_access<Space, Transfer<1, true, kUpperHalf>>("sbyte_d16_hi", nullptr);
  define_access<Space, Transfer<2>>("ushort", "short");
  define_access<Space, Transfer<2, true>>("sshort", nullptr);
  define_access<Space, Transfer<2, false, kLowerHalf>>("short_d16", nullptr);
  define_access<Space, Transfer<2, false, kUpperHalf>>("short_d16_hi", "short_d16_hi");
  define_access<Space, Transfer<4>>("dword", "dword");
  define_access<Space, Transfer<8>>("dwordx2", "dwordx2");
  define_access<Space, Transfer<12>>("dwordx3", "dwordx3");
  define_access<Space, Transfer<16>>("dwordx4", "dwordx4");
}

// T describes each register.
template <class T>
void scalar_load(Wave& wave, const Instruction& instruction) {
  const auto& [target, base, offset] = reinterpret_cast<const Operand(&)[3]>(instruction.operands);
  const u64 address =
      (wave.scalar(base) + wave.scalar(offset) + instruction.offset) & -u64{T::size};
  const u8* bytes = wave.memory(address, T::size * target.count);
  for (int i = 0; i < target.count; ++i) wave.sgprs[target.first + i] = T::load(bytes + 4 * i);
  if (traffic) traffic->note_load(address, T::size * target.count);
  wave.issue(kScalarMemory, target);
}

}  // namespace

void define_memory() {
  for (const char* width : {"", "x2", "x3", "x4", "x8", "x16"}) {
    define(Name("s_load_dword%s", width), scalar_load<Transfer<4>>, Opcode::loads);
  }
  define("s_load_ubyte", scalar_load<Transfer<1>>, Opcode::loads);
  define("s_load_sbyte", scalar_load<Transfer<1, true>>, Opcode::loads);
  define("s_load_ushort", scalar_load<Transfer<2>>, Opcode::loads);
  define("s_load_sshort", scalar_load<Transfer<2, true>>, Opcode::loads);
  define_space<Buffer>();
  define_space<Global>();
  define_space<Scratch>();
  define_space<Flat>();
  define_atomics<Buffer>();
  define_atomics<Global>();
  define_atomics<Flat>();
}

}  // namespace gcn
