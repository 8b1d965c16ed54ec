// Picks the device for a call, then its kernel.
#pragma once

#include <optional>

#include "call.hpp"
#include "kernel_choice.hpp"

namespace fmha {

// What the caller named. Each runs or raises.
struct Request {
  std::optional<Place> device;
  const Kernel* kernel = nullptr;
  bool for_plan = false;  // the choice is to serve many calls
};

struct Choice {
  const Device* device;
  const Kernel* kernel;
  bool yields_to_cpu = false;  // nothing asked for this GPU, so it may be passed over when full
};

Choice choose(const Call& call, const Request& request, Report* report = nullptr);

Choice choose_on_cpu(const fmha_problem& problem);

// The planned kernel, unless new lengths or addresses rule it out: then another on its device.
Choice confirm(const Choice& planned, const Call& call, const Request& request);

}  // namespace fmha
