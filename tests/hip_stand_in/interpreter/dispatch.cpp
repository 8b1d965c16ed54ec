#include "interpreter/dispatch.hpp"

#include <cfenv>
#include <memory>
#include <stdexcept>

#include "interpreter/lds.hpp"
#include "interpreter/traffic.hpp"

namespace gcn {
namespace {

using Index = std::array<u32, 3>;

constexpr u32 kDynamicStackBytes = 1024;  // HIP's default hipLimitStackSize
constexpr u64 kInstructionsPerWorkgroup = 1 << 27;
constexpr int kHostRounding[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};

struct DefaultFloatEnvironment {
  DefaultFloatEnvironment() {
    std::fegetenv(&callers);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&callers); }
  std::fenv_t callers;
};

// Hidden arguments for services that are not modelled are 0, so that using one fails.
u64 hidden_argument(std::string_view kind, const Dispatch& dispatch) {
  if (kind.starts_with("hidden_block_count_")) return dispatch.grid[kind.back() - 'x'];
  if (kind.starts_with("hidden_group_size_")) return dispatch.block[kind.back() - 'x'];
  if (kind == "hidden_dynamic_lds_size") return dispatch.dynamic_lds_bytes;
  return kind == "hidden_grid_dims" ? 3 : 0;
}

u32 in_order(u32 turn, u32 count) { return runs_backwards ? count - 1 - turn : turn; }

class Launch {
 public:
  explicit Launch(const Dispatch& dispatch)
      : dispatch_(dispatch),
        kernel_(*dispatch.kernel),
        code_(kernel_.object->memory()),
        program_(kernel_.object->program()),
        // The compiler widens scalar loads past the last argument, up to a cache line.
        arguments_((kernel_.descriptor.argument_bytes / 64 + 1) * 64, code_.device),
        packet_(64, code_.device),
        lanes_(wave_size(kernel_.object->arch)),
        wave_count_((dispatch.threads() + lanes_ - 1) / lanes_),
        waves_(new Wave[wave_count_]),
        lds_(new Lds) {
    if ((kernel_.descriptor.properties >> 10 & 1) != (lanes_ == 32)) {
      fail("waves of 64 lanes are not modelled on gfx12");
    }
    if (kernel_.object->arch != Arch::gfx12 && !(kernel_.descriptor.rsrc1 >> 23 & 1)) {
      fail("only IEEE mode is modelled");
    }
    if (kernel_.descriptor.rsrc1 >> 26 & 1) fail("FP16_OVFL, which saturates, is not modelled");
    write_arguments();
    write_packet();
    const bool dynamic_stack = kernel_.descriptor.properties >> 11 & 1;
    const u32 words =
        (kernel_.descriptor.scratch_bytes + dynamic_stack * kDynamicStackBytes + 3) / 4;
    for (int i = 0; i < wave_count_; ++i) scratch_[i].emplace(words * 4 * kLanes, code_.device);
  }

  u64 run_workgroup(const Index& group) {
    executed_ = 0;
    lds_->reset(dispatch_.lds_bytes());
    for (int i = 0; i < wave_count_; ++i) start_wave(i, group);
    for (bool waiting = true; waiting;) {
      waiting = false;
      for (int turn = 0; turn < wave_count_; ++turn) {
        const int i = in_order(turn, wave_count_);
        try {
          if (waves_[i].state != Wave::ended) run_to_barrier(waves_[i], next_[i]);
        } catch (const std::runtime_error& error) {
          fail("%s, at `%s` (%#x) in wave %d of workgroup (%u, %u, %u) of kernel %s", error.what(),
               program_.lines[next_[i]].text.c_str(), program_.instructions[next_[i]].address, i,
               group[0], group[1], group[2], kernel_.name.c_str());
        }
        waiting |= waves_[i].state == Wave::at_barrier;
      }
      lds_->publish(waves_.get(), wave_count_);
    }
    return executed_;
  }

 private:
  void write_arguments() {
    dispatch_.arguments.copy(reinterpret_cast<char*>(arguments_.bytes), arguments_.size);
    for (const Metadata& argument : (*kernel_.metadata)[".args"].items) {
      if (!argument[".value_kind"].text.starts_with("hidden_")) continue;
      const u64 value = hidden_argument(argument[".value_kind"].text, dispatch_);
      std::memcpy(arguments_.bytes + argument[".offset"].number, &value,
                  std::min<u64>(sizeof value, argument[".size"].number));
    }
  }

  // The sizes in an hsa_kernel_dispatch_packet_t.
  void write_packet() {
    std::memset(packet_.bytes + 10, 0, 2);  // reserved, and read along with the last block size
    for (int axis = 0; axis < 3; ++axis) {
      const u32 threads = dispatch_.grid[axis] * dispatch_.block[axis];
      std::memcpy(packet_.bytes + 4 + 2 * axis, &dispatch_.block[axis], 2);
      std::memcpy(packet_.bytes + 12 + 4 * axis, &threads, 4);
    }
  }

  void start_wave(int index, const Index& group) {
    Wave& wave = *new (&waves_[index]) Wave;
    wave.arch = kernel_.object->arch;
    wave.all_lanes = ~u64{0} >> (kLanes - lanes_);
    wave.index = index;
    wave.device = code_.device;
    wave.code_address = code_.address;
    wave.mode = bit_field(kernel_.descriptor.rsrc1, 12, 8);
    wave.lds = lds_.get();
    wave.scratch = *scratch_[index];
    std::memset(wave.scratch.bytes, kPoison, wave.scratch.size);
    std::memset(wave.sgprs, kPoison, sizeof wave.sgprs);
    std::memset(wave.vgprs, kPoison, sizeof wave.vgprs);
    set_initial_sgprs(wave, group);

    const Index& block = dispatch_.block;
    u64 exec = 0;
    for (u32 lane = 0, id = index * lanes_; lane < lanes_ && id < dispatch_.threads();
         ++lane, ++id) {
      const u32 row = id / block[0];
      wave.vgprs[0][lane] = id % block[0] | row % block[1] << 10 | row / block[1] << 20;
      exec |= u64{1} << lane;
    }
    wave.set_pair(kExec, exec);
    wave.sgprs[kScc] = 0;
    // Hardware that preloads arguments skips the 256-byte prologue that would fetch them.
    next_[index] = program_.index_of(kernel_.entry + (kernel_.descriptor.preload ? 256 : 0));
  }

  void set_initial_sgprs(Wave& wave, const Index& group) const {
    const KernelDescriptor& descriptor = kernel_.descriptor;
    int next = 0;
    auto pair_if = [&](int property, u64 value) {
      if (descriptor.properties >> property & 1) wave.set_pair((next += 2) - 2, value);
    };
    pair_if(0, wave.scratch.address | u64{1} << 63);        // a swizzled buffer...
    pair_if(0, 0xffffffff | u64{1 << 23 | 3 << 21} << 32);  // ...indexed by lane, 64 to a row
    pair_if(1, packet_.address);
    pair_if(2, 0);  // the queue
    pair_if(3, arguments_.address);
    pair_if(4, 0);  // the dispatch's id
    pair_if(5, wave.scratch.address);
    if (descriptor.properties >> 6 & 1) wave.sgprs[next++] = descriptor.scratch_bytes;
    std::memcpy(&wave.sgprs[next], arguments_.bytes + 4 * bit_field(descriptor.preload, 7, 9),
                4 * bit_field(descriptor.preload, 0, 7));

    if (wave.arch == Arch::gfx12) {
      u32* temporaries = &wave.sgprs[kFirstTemporary];
      temporaries[7] = u16(group[1]) | (descriptor.rsrc2 >> 9 & 1 ? group[2] << 16 : 0);
      temporaries[8] = wave.index << 25;
      temporaries[9] = group[0];
      return;
    }
    next = bit_field(descriptor.rsrc2, 1, 5);
    for (int axis = 0; axis < 3; ++axis) {
      if (descriptor.rsrc2 >> (7 + axis) & 1) wave.sgprs[next++] = group[axis];
    }
    next += descriptor.rsrc2 >> 10 & 1;
    // Each wave has a scratch block of its own, so its offset is 0.
    if (wave.arch == Arch::gfx90a && descriptor.rsrc2 & 1) wave.sgprs[next] = 0;
  }

  void run_to_barrier(Wave& wave, size_t& next) {
    wave.state = Wave::running;
    while (wave.state == Wave::running) {
      const Instruction& instruction = program_.instructions[next];
      if (!instruction.opcode.run) fail("%s", program_.lines[next].problem.c_str());
      if (++executed_ > kInstructionsPerWorkgroup) fail("the workgroup does not end");
      execute(wave, instruction);
      if (wave.state == Wave::jumping) {
        next = program_.index_of(wave.jump_target);
        wave.state = Wave::running;
      } else if (wave.state != Wave::ended) {
        if (next + 1 == program_.instructions.size()) fail("the code ends without s_endpgm");
        ++next;
      }
    }
  }

  static void execute(Wave& wave, const Instruction& instruction) {
    const u32 traits = instruction.opcode.traits;
    for (int i = traits & Opcode::loads ? 1 : 0; i < instruction.operand_count; ++i) {
      const Operand& operand = instruction.operands[i];
      for (int reg = operand.first; reg < operand.first + operand.count; ++reg) {
        if (wave.is_pending(reg)) wave.fail_unwaited(reg);
      }
    }
    wave.wait_states.step(wave.arch, instruction);
    const u32 rounding = bit_field(wave.mode, traits & Opcode::rounds_as_f64 ? 2 : 0, 2);
    if (rounding) std::fesetround(kHostRounding[rounding]);
    instruction.opcode.run(wave, instruction);
    if (rounding) std::fesetround(FE_TONEAREST);
  }

  const Dispatch& dispatch_;
  const Kernel& kernel_;
  const Block& code_;
  const Program& program_;
  OwnedBlock arguments_, packet_;
  u32 lanes_;
  int wave_count_;
  std::unique_ptr<Wave[]> waves_;
  std::unique_ptr<Lds> lds_;
  std::optional<OwnedBlock> scratch_[kMaxNarrowWaves];
  size_t next_[kMaxNarrowWaves];  // each wave's next instruction
  u64 executed_ = 0;
};

}  // namespace

u64 run(const Dispatch& dispatch) {
  const DefaultFloatEnvironment environment;
  if (traffic) {
    traffic->launches += dispatch.kernel->name;
    for (const Index& sizes : {dispatch.grid, dispatch.block}) {
      for (const u32 size : sizes) traffic->launches += ' ' + std::to_string(size);
    }
    traffic->launches += '\n';
  }
  Launch launch(dispatch);
  u64 executed = 0;
  for (u32 z = 0; z < dispatch.grid[2]; ++z) {
    for (u32 y = 0; y < dispatch.grid[1]; ++y) {
      for (u32 x = 0; x < dispatch.grid[0]; ++x) {
        const auto [xs, ys, zs] = dispatch.grid;
        executed += launch.run_workgroup({in_order(x, xs), in_order(y, ys), in_order(z, zs)});
      }
    }
  }
  return executed;
}

}  // namespace gcn
