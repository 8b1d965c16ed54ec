#include "registry.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "errors.hpp"
#include "fmha/message.hpp"
#include "plugin_loader.hpp"

namespace fmha {
namespace {

constexpr Platform gpu_platforms[] = {Platform::cuda, Platform::rocm};

struct PlatformState {
  std::vector<const fmha_plugin*> plugins;
  std::vector<std::string> failed_libraries;  // their reasons
  bool started = false;
  std::vector<Site> sites;
  std::string why_no_site;
};

// Immutable once published. A change publishes a copy, which happens a few times in a process.
struct Snapshot {
  std::vector<const Kernel*> kernels;
  std::map<std::string_view, const Kernel*> by_name;
  std::vector<std::string> paths;
  bool searched = false;
  std::array<PlatformState, 3> platforms;

  PlatformState& operator[](Platform platform) { return platforms[int(platform)]; }
  const PlatformState& operator[](Platform platform) const { return platforms[int(platform)]; }
};

struct Storage {
  std::deque<Snapshot> snapshots;
  std::deque<Kernel> kernels;
  std::deque<Device> devices;
}* const storage = new Storage;

std::mutex changing;
bool (*library_finder)(std::vector<std::string>&) = nullptr;
bool forked = false, forked_after_start = false;

void add_plugin(Snapshot& next, const fmha_plugin* plugin, Platform platform) {
  for (size_t index = 0; index < plugin->kernel_count; ++index) {
    const Kernel* kernel =
        &storage->kernels.emplace_back(Kernel{plugin->kernels + index, plugin, platform});
    next.kernels.push_back(kernel);
    next.by_name[kernel->record->name] = kernel;
  }
  next[platform].plugins.push_back(plugin);
  next[platform].started = false;
}

// `unopened` holds the reasons of the libraries that could not open the vendor's runtime.
Site survey(const Snapshot& next, const Device& device,
            const std::map<const fmha_plugin*, std::string>& unopened = {}) {
  Site site{&device, {}, {}, {}};
  for (const Kernel* kernel : next.kernels) {
    if (kernel->platform != device.place.platform) continue;
    fmha_message why{};
    if (const auto found = unopened.find(kernel->plugin); found != unopened.end()) {
      site.unfit.push_back({kernel, found->second});
    } else if (kernel->plugin->runs_on(kernel->record, &device.info, &why)) {
      site.runnable.push_back(kernel);
      site.rates_no_contents &= kernel->plugin->rates_no_contents != 0;
      const fmha_kernel& record = *kernel->record;
      const fmha_dtypes taken = *static_cast<const fmha_dtypes*>(record.dtypes);
      for (int dtype = 0; dtype < FMHA_DTYPE_COUNT; ++dtype) {
        if (is_among(fmha_dtype(dtype), taken)) site.candidates[record.op][dtype].push_back(kernel);
      }
    } else {
      site.unfit.push_back({kernel, why.text});
    }
  }
  return site;
}

const Snapshot* with_cpu_only() {
  Snapshot& first = storage->snapshots.emplace_back();
  add_plugin(first, fmha_cpu_plugin(), Platform::cpu);
  Device& cpu = storage->devices.emplace_back();
  std::strcpy(cpu.info.name, "CPU");
  const Site& site = first[Platform::cpu].sites.emplace_back(survey(first, cpu));
  // The back end lists its widest instruction set first.
  if (!site.runnable.empty()) {
    std::snprintf(cpu.info.arch, sizeof cpu.info.arch, "%s", site.runnable[0]->record->arch);
  }
  first[Platform::cpu].started = true;
  return &first;
}

std::atomic<const Snapshot*>& published() {
  static std::atomic<const Snapshot*> snapshot{with_cpu_only()};
  return snapshot;
}

const Snapshot& current() { return *published().load(std::memory_order_acquire); }

template <class Change>
const Snapshot& change(Change apply) {
  const std::lock_guard lock(changing);
  Snapshot next = current();
  apply(next);
  published() = &storage->snapshots.emplace_back(std::move(next));
  return current();
}

[[maybe_unused]] const int fork_handler =
    pthread_atfork([] { changing.lock(); }, [] { changing.unlock(); },
                   [] {
                     changing.unlock();
                     forked = true;
                     forked_after_start = gpu_started();
                   });

void load_library(Snapshot& next, const std::string& path) {
  if (std::count(next.paths.begin(), next.paths.end(), path)) return;
  next.paths.push_back(path);
  std::string failure;
  // A library that will not load can only be placed by its file's name.
  Platform platform =
      path.find("gfx", path.rfind('/') + 1) != path.npos ? Platform::rocm : Platform::cuda;
  if (const fmha_plugin* plugin = open_plugin(path, failure)) {
    const auto is_taken = [&](const fmha_kernel& kernel) {
      return next.by_name.count(kernel.name);
    };
    const fmha_kernel* end = plugin->kernels + plugin->kernel_count;
    const std::string_view name = plugin->platform;
    platform = name == "rocm" ? Platform::rocm : Platform::cuda;
    if (name != platform_name(platform) || !plugin->runtime) {
      failure = join(path, " is for platform '", name, "'; expected 'cuda' or 'rocm'");
    } else if (const fmha_kernel* twin = std::find_if(plugin->kernels, end, is_taken);
               twin != end) {
      failure = join(path, " was left out: another library already has kernel ", twin->name);
    } else {
      return add_plugin(next, plugin, platform);
    }
  }
  next[platform].failed_libraries.push_back(failure);
}

const Snapshot& with_libraries() {
  if (const Snapshot& now = current(); now.searched) return now;
  std::vector<std::string> paths;
  if (library_finder && !library_finder(paths)) {
    fail(ErrorKind::interrupted, "the search for GPU libraries was interrupted");
  }
  return change([&](Snapshot& next) {
    for (const std::string& path : paths) load_library(next, path);
    next.searched = true;
  });
}

void start(Snapshot& next, Platform platform) {
  PlatformState& state = next[platform];
  if (std::exchange(state.started, true)) return;
  const fmha_runtime* runtime = nullptr;
  std::map<const fmha_plugin*, std::string> unopened;
  int32_t count = 0;
  for (const fmha_plugin* plugin : state.plugins) {
    fmha_message error{};
    if (int32_t found = 0; plugin->runtime->device_count(&found, &error) != FMHA_OK) {
      state.why_no_site = unopened[plugin] = error.text;
    } else if (!runtime) {
      runtime = plugin->runtime;
      count = found;
      state.why_no_site = "the driver finds no GPU";
    }
  }
  // A device that an earlier library found keeps its identity, and so its pools.
  for (Site& site : state.sites) site = survey(next, *site.device, unopened);
  for (int index = state.sites.size(); index < count; ++index) {
    Device device{{platform, index}, {}, runtime};
    if (fmha_message error{}; runtime->describe(index, &device.info, &error) != FMHA_OK) {
      state.why_no_site = error.text;
      break;
    }
    state.sites.push_back(survey(next, storage->devices.emplace_back(device), unopened));
  }
}

const PlatformState& started(Platform platform) {
  if (platform == Platform::cpu) return current()[platform];
  if (const PlatformState& state = with_libraries()[platform]; state.started) return state;
  return change([&](Snapshot& next) { start(next, platform); })[platform];
}

// Empty when the platform has a device that this process may use.
std::string why_no_device(Platform platform) {
  if (platform != Platform::cpu && forked_after_start) {
    return "a GPU cannot be used after fork, as the parent had started one; use the 'spawn' start "
           "method, or device='cpu'";
  }
  const PlatformState& state = started(platform);
  if (!state.sites.empty()) return "";
  if (!state.plugins.empty()) return state.why_no_site;
  if (!state.failed_libraries.empty()) return state.failed_libraries[0];
  return join("no ", platform == Platform::cuda ? "NVIDIA" : "AMD",
              " library is installed; with such a GPU, `fmha-native info` says how to build one");
}

std::string why_unusable(const Site& site) {
  if (!site.runnable.empty()) return "";
  const fmha_device_info& info = site.device->info;
  return join("no installed library has kernels for ", info.name, " (", info.arch, ")",
              site.unfit.empty() ? "" : ": " + site.unfit[0].reason);
}

bool can_run(const Site& site, const Kernel* kernel) {
  return kernel ? std::count(site.runnable.begin(), site.runnable.end(), kernel)
                : !site.runnable.empty();
}

}  // namespace

void set_library_finder(bool (*finder)(std::vector<std::string>&)) { library_finder = finder; }

void add_library(const std::string& path) {
  change([&](Snapshot& next) { load_library(next, path); });
}

const std::vector<const Kernel*>& all_kernels() { return with_libraries().kernels; }

const Kernel& kernel_named(std::string_view name) {
  const auto& known = (current().by_name.count(name) ? current() : with_libraries()).by_name;
  if (const auto found = known.find(name); found != known.end()) return *found->second;
  fail(ErrorKind::value, "kernel is '", name, "'; expected a name from fmha_native.kernels()");
}

const Site& site_at(Place place, const Kernel* kernel) {
  if (!place.is_gpu()) return current()[Platform::cpu].sites[0];
  const auto unusable = [&](const auto&... why) {
    fail(ErrorKind::device, "device '", place_name(place), "' is not usable: ", why...);
  };
  if (const std::string why = why_no_device(place.platform); !why.empty()) unusable(why);
  const std::vector<Site>& sites = started(place.platform).sites;
  if (place.index >= int(sites.size())) {
    unusable("the last device is ", place_name(sites.back().device->place));
  }
  const Site* site = &sites[std::max(place.index, 0)];
  if (place.index == any_index) {
    const auto fits = [&](const Site& other) { return can_run(other, kernel); };
    if (const auto found = std::ranges::find_if(sites, fits); found != sites.end()) site = &*found;
  }
  if (site->runnable.empty()) unusable(why_unusable(*site));
  return *site;
}

bool has_gpu_library() { return !with_libraries().paths.empty(); }

const Device* first_gpu() {
  if (forked) return nullptr;
  for (const Platform platform : gpu_platforms) {
    for (const Site& site : started(platform).sites) {
      if (!site.runnable.empty()) return site.device;
    }
  }
  return nullptr;
}

bool gpu_started() {
  const Snapshot& now = current();
  return !now[Platform::cuda].sites.empty() || !now[Platform::rocm].sites.empty();
}

bool is_forked_child() { return forked; }

std::vector<DeviceReport> device_reports() {
  std::vector<DeviceReport> reports;
  for (const Platform platform : {Platform::cpu, Platform::cuda, Platform::rocm}) {
    const std::string name = platform_name(platform), why = why_no_device(platform);
    if (!why.empty()) reports.push_back({name, name, "", "", why});
    const PlatformState& state = current()[platform];
    for (size_t index = 0; why.empty() && index < state.sites.size(); ++index) {
      const Device& device = *state.sites[index].device;
      reports.push_back({place_name(device.place), name, device.info.arch, device.info.name,
                         why_unusable(state.sites[index])});
    }
    for (const std::string& failure : state.failed_libraries) {
      if (failure != why) reports.push_back({name, name, "", "", failure});
    }
  }
  return reports;
}

std::string why_unavailable(const Kernel& kernel) {
  std::string why = why_no_device(kernel.platform);
  if (!why.empty()) return why;
  for (const Site& site : started(kernel.platform).sites) {
    if (can_run(site, &kernel)) return "";
    for (const Site::Unfit& unfit : site.unfit) {
      if (unfit.kernel == &kernel) why = unfit.reason;
    }
  }
  return why;
}

}  // namespace fmha
