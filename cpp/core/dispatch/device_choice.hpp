// Picks the device for a call, then its kernel.
#pragma once

#include <optional>

#include "caller.hpp"
#include "kernel_choice.hpp"
#include "problem/description.hpp"

namespace fmha {

// What the caller named. Each runs or raises.
struct Request {
  std::optional<Place> device;
  const Kernel* kernel = nullptr;
  bool for_plan = false;          // the choice is to serve many calls
  bool has_cpu_resident = false;  // an array that was put on the CPU by name
  Report* report = nullptr;
};

struct Choice {
  const Device* device;
  const Kernel* kernel;
  bool yields_to_cpu = false;  // nothing asked for this GPU, so it may be passed over when full
};

Choice choose(const Checked& call, const Request& request, Caller& caller);

Choice choose_on_cpu(const Problem& problem);

// The planned kernel, unless new lengths or addresses rule it out: then another on its device.
Choice confirm(const Choice& planned, const Checked& call, const Request& request);

}  // namespace fmha
