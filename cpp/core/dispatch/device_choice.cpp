#include "device_choice.hpp"

#include <cmath>
#include <cstdlib>

#include "cost_model.hpp"
#include "gpu/gpu.hpp"
#include "gpu/staging.hpp"

namespace fmha {
namespace {

template <class... Parts>
void give_reason(Report* report, const Parts&... parts) {
  if (report) report->device_reason = join(parts...);
}

Choice choose_on(const Site& site, const Problem& problem, const Kernel* only, Report* report) {
  const Kernel* kernel = best_kernel(site, problem, only, report);
  if (!kernel) fail_unsupported(site, problem, only);
  return {site.device, kernel};
}

Choice choose_at(Place place, const Problem& problem, const Kernel* only, Report* report) {
  const Site& site = site_at(place, only);
  if (place.is_gpu()) return choose_on(site, gpu::as_staged(problem), only, report);
  return choose_on(site, problem, only, report);
}

std::optional<Place> required_place(const Checked& call, const Request& request) {
  Report* report = request.report;
  if (call.home.is_gpu()) {
    const Place asked = request.device.value_or(call.home);
    if (asked != call.home && asked != Place{call.home.platform, any_index}) {
      fail(ErrorKind::value, "device is '", place_name(asked), "' but arrays are on ",
           place_name(call.home), "; GPU arrays run where they live");
    }
    give_reason(report, "the arrays are there");
    return call.home;
  }
  if (const Rows updated = call.problem.updated_rows()) {
    const char* name = call.problem.signature().operands[*Numbers(updated)].name;
    if (request.device && request.device->is_gpu()) {
      fail(ErrorKind::value, "device is '", place_name(*request.device), "' but ", name,
           " is on the host, and is written in place; move it with to_device");
    }
    give_reason(report, name, " is there");
    return Place{};
  }
  if (request.device) {
    give_reason(report, "device= names it");
    return request.device;
  }
  std::optional<Place> pinned;
  if (request.has_cpu_resident) {
    pinned = Place{};
    give_reason(report, "to_device put an array there");
  } else if (const char* text = std::getenv("FMHA_NATIVE_DEVICE"); text && *text) {
    pinned = parse_place(text, "FMHA_NATIVE_DEVICE");
    give_reason(report, "FMHA_NATIVE_DEVICE names it");
  }
  if (request.kernel && (!pinned || pinned->platform != request.kernel->platform)) {
    give_reason(report, "the named kernel runs there");
    return Place{request.kernel->platform, any_index};
  }
  return pinned;
}

std::string duration_text(double seconds) {
  return seconds < 1e-2 ? join(std::llround(seconds * 1e6), " us")
                        : join(std::llround(seconds * 1e3), " ms");
}

// For host arrays: the GPU that would finish before the CPU, if any.
const Device* quicker_gpu(const Checked& checked, bool for_plan, Report* report, Caller& caller) {
  const Problem& problem = checked.problem;
  const auto stay = [&](const char* why) {
    give_reason(report, why);
    return nullptr;
  };
  // Until a GPU has been started it is not known whether there is one, so no reason names it.
  if (report && !has_gpu_library()) return stay("no other back end is installed");
  if (is_forked_child()) return stay("a forked child uses no other device");
  if (problem.features & FMHA_BATCH_INVARIANT)
    return stay("batch_invariant keeps host arrays there");
  if (!problem.has_output()) return stay("there is nothing to compute");
  if (checked.overwrites_input) return stay("an input is overwritten there");
  using enum Occasion;
  if (!gpu_started() && !worth_starting(problem, report ? question : for_plan ? plan : call)) {
    return stay("the work so far is too small to look for another device");
  }
  const Device* device = first_gpu();
  if (!device) return stay("no other device is usable");
  if (!for_plan && gpu::Gpu::of(*device).for_host_calls.lasts()) {
    return stay("the GPU has just run out of memory");
  }
  const auto [on_cpu, on_gpu] = estimate(problem, *device, caller);
  if (report) {
    give_reason(report, "estimated ", duration_text(on_cpu), " on the CPU and ",
                duration_text(on_gpu), " on ", place_name(device->place), ", transfers counted");
  }
  return on_gpu < on_cpu ? device : nullptr;
}

}  // namespace

Choice choose(const Checked& call, const Request& request, Caller& caller) {
  const Problem& problem = call.problem;
  Report* report = request.report;
  if (const std::optional<Place> place = required_place(call, request)) {
    if (request.kernel && request.kernel->platform != place->platform) {
      fail(ErrorKind::value, "kernel '", request.kernel->record->name, "' runs on '",
           platform_name(request.kernel->platform),
           call.home.is_gpu() ? "' but arrays are on '" : "' but device is '", place_name(*place),
           "'");
    }
    return choose_at(*place, problem, request.kernel, report);
  }
  if (const Device* device = quicker_gpu(call, request.for_plan, report, caller)) {
    const Site& site = site_at(device->place);
    if (const Kernel* kernel = best_kernel(site, gpu::as_staged(problem), nullptr, report)) {
      return {device, kernel, true};
    }
    give_reason(report, "no kernel on ", place_name(device->place), " accepts the problem");
  }
  return choose_at(Place{}, problem, nullptr, report);
}

Choice choose_on_cpu(const Problem& problem) {
  return choose_at(Place{}, problem, nullptr, nullptr);
}

Choice confirm(const Choice& planned, const Checked& call, const Request& request) {
  const Place place = planned.device->place;
  for (const int row : call.problem.numbers(call.problem.signature().results)) {
    if (!call.problem[row].on_gpu || call.home == place) continue;  // only a result can have moved
    fail(ErrorKind::value, call.problem.signature().operands[row].name, " is on ",
         place_name(call.home), ", but the plan was made for ", place_name(place));
  }
  const bool yields_to_cpu = planned.yields_to_cpu && !call.home.is_gpu();
  if (yields_to_cpu && call.overwrites_input) return choose_on_cpu(call.problem);
  const Device& device = place.is_gpu() ? device_at(place) : *planned.device;  // checks for fork
  const fmha_kernel& record = *planned.kernel->record;
  const bool accepted = place.is_gpu() ? own_rating(record, device, gpu::as_staged(call.problem))
                                       : own_rating(record, device, call.problem);
  Choice choice = accepted ? planned : choose_at(place, call.problem, request.kernel, nullptr);
  choice.yields_to_cpu = yields_to_cpu;
  return choice;
}

}  // namespace fmha
