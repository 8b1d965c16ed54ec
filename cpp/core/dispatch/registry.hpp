// Every kernel and device of the process. Nothing here is ever destroyed, and reading takes no
// lock.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "device.hpp"
#include "problem/signature.hpp"

namespace fmha {

struct Kernel {
  const fmha_kernel* record;
  const fmha_plugin* plugin;
  Platform platform;
};

// A device, and what it can execute.
struct Site {
  struct Unfit {
    const Kernel* kernel;
    std::string reason;
  };
  const Device* device;
  std::vector<const Kernel*> runnable;
  std::vector<Unfit> unfit;
  // The runnable ones, by operation and by the dtypes that they take as its first operand.
  std::vector<const Kernel*> candidates[std::size(signatures)][FMHA_DTYPE_COUNT];
  bool rates_no_contents = true;  // as every runnable kernel's library says
};

// A device, or a back end or library that offers none.
struct DeviceReport {
  std::string name, platform, arch, description;
  std::string reason;  // empty when it is usable
};

// `finder` lists the installed GPU libraries. It is first called when a GPU may be used, with no
// lock held, and returns false if it was interrupted.
void set_library_finder(bool (*finder)(std::vector<std::string>& paths));
// A library that fails to load is kept with its reason.
void add_library(const std::string& path);

// Loads the GPU libraries, but not the vendors' runtimes.
const std::vector<const Kernel*>& all_kernels();
const Kernel& kernel_named(std::string_view name);

// These open the vendor's runtime, and throw with the reason when there is no such device.
// With any_index: the first device that can execute `kernel`, or any kernel if that is null.
const Site& site_at(Place place, const Kernel* kernel = nullptr);
inline const Device& device_at(Place place) { return *site_at(place).device; }

// Finds the libraries, and starts none.
bool has_gpu_library();

// Null when no GPU is usable, and in a forked child.
const Device* first_gpu();
// Whether a vendor's runtime has been opened, and found a device.
bool gpu_started();
bool is_forked_child();

std::vector<DeviceReport> device_reports();
// Empty if some device here can execute the kernel.
std::string why_unavailable(const Kernel& kernel);

}  // namespace fmha
