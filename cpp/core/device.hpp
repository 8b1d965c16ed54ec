// A device that the registry has found, and what one run on it may be given.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "fmha/plugin.h"
#include "host/open_mp.hpp"

namespace fmha {

enum class Platform { cpu, cuda, rocm };

// Where an array lives or a call runs.
struct Place {
  Platform platform = Platform::cpu;
  int index = 0;

  bool is_gpu() const { return platform != Platform::cpu; }
  bool operator==(const Place&) const = default;
};

constexpr int any_index = -1;

const char* platform_name(Platform platform);
std::string place_name(Place place);  // "cpu", "cuda:0"
// "cuda" alone gives any_index. `source` names where the text came from, for the error.
Place parse_place(std::string_view text, const char* source);

// Devices are never destroyed, so references to one stay valid.
struct Device {
  Place place;
  fmha_device_info info;
  const fmha_runtime* runtime;  // null for the CPU
};

// Another allocator for the call's GPU. What it lends lasts until the call's work has finished.
struct Lender {
  void* (*lend)(void* context, size_t bytes) = nullptr;  // null if it has no room either
  void* context = nullptr;
  bool comes_first = false;  // before the driver
};

struct RunOptions {
  std::optional<fmha_stream> stream;
  // Asked now and then, on the calling thread only. True ends the call.
  bool (*poll_interrupt)() = nullptr;
  // If set, receives the time spent in kernels, without transfers. The call then waits for them.
  double* kernel_seconds = nullptr;
  bool on_one_thread = false;  // of the CPU
  OpenMp open_mp;              // of the library whose arrays these are
  // Asked for working memory, by default when the driver has none, if all operands are on the GPU.
  Lender lender;
};

}  // namespace fmha
