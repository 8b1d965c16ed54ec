#include "cost_model.hpp"

#include <algorithm>
#include <atomic>

#include "gpu/layout.hpp"
#include "gpu/pinned.hpp"
#include "host/thread_count.hpp"
#include "operation.hpp"
#include "registry.hpp"

namespace fmha {
namespace {

constexpr double start_seconds = 0.5;
constexpr double gpu_call_seconds = 38e-6;
constexpr double calls_per_plan = 1000;
constexpr fmha_device_info typical_gpu{0, "", "", 100, 0, 300e12};

Work work_of(const Problem& problem) { return operation_of(problem.op).cost(problem); }

// What one thread sustains in attention. The AVX-512 and AMX rates lie between those of two Xeons,
// with and without threads that share cores. The others are scaled by vector width.
double thread_flops(fmha_dtype dtype) {
  static const std::string_view arch = device_at(Place{}).info.arch;
  static const double single = arch == "amx" || arch.starts_with("avx512") ? 80e9
                               : arch == "avx2"                            ? 45e9
                                                                           : 23e9;
  static const double bfloat = arch == "amx" ? 180e9 : arch == "avx512bf16" ? 140e9 : single;
  return dtype == FMHA_FLOAT64 ? 0.45 * single : dtype == FMHA_BFLOAT16 ? bfloat : single;
}

double seconds_on_cpu(const Work& work) {
  constexpr double call = 3e-6, teamwork = 15e-6, thread_bandwidth = 10e9, bandwidth = 150e9;
  constexpr double share_flops = 1e6, share_bytes = 64 << 10;  // what a thread is woken for
  const double bytes = work.bytes_in + work.bytes_out;
  const double computing = work.flops / thread_flops(work.dtype);
  const double alone = computing + bytes / (2 * thread_bandwidth);
  if (alone <= teamwork) return call + alone;
  const double shares = std::max(work.flops / share_flops, bytes / share_bytes);
  const double threads = std::clamp<double>(std::min(shares, work.tasks), 1, thread_count());
  const double together =
      teamwork + computing / threads + bytes / std::min(threads * thread_bandwidth, bandwidth);
  return call + std::min(alone, together);
}

double seconds_on_gpu(const Work& work, const fmha_device_info& gpu, bool pinned = false) {
  constexpr double thread_bandwidth = 4.5e9, bandwidth = 32e9, bus = 45e9;
  const double busy = std::min(std::max(work.tasks, 1.0) / gpu.multiprocessors, 1.0);
  const double slowdown = work.dtype == FMHA_FLOAT64 ? 150 : work.dtype == FMHA_FLOAT32 ? 70 : 3;
  const double flops = busy * gpu.flops / slowdown;
  const double bytes = work.bytes_in + work.bytes_out;
  const double rate = pinned ? bus : std::min(thread_count() * thread_bandwidth, bandwidth);
  return gpu_call_seconds + work.flops / flops + bytes / rate;
}

}  // namespace

double cpu_seconds(const Problem& problem) { return seconds_on_cpu(work_of(problem)); }

double gpu_seconds(const Device& device, const Problem& problem) {
  bool pinned = true;
  for (const int number : gpu::host_operands(problem, problem.signature().inputs)) {
    pinned = pinned && gpu::is_pinned(gpu::Gpu::of(device), problem[number].data);
  }
  return seconds_on_gpu(work_of(problem), device.info, pinned);
}

bool worth_starting(const Problem& problem, Occasion occasion) {
  static std::atomic<double> forgone{0};
  const Work work = work_of(problem);
  const double on_cpu = seconds_on_cpu(work);
  const double saving = on_cpu < gpu_call_seconds ? 0 : on_cpu - seconds_on_gpu(work, typical_gpu);
  if (saving <= 0) return false;
  const double earlier = occasion == Occasion::call ? forgone.fetch_add(saving) : forgone.load();
  return earlier + saving * (occasion == Occasion::plan ? calls_per_plan : 1) > start_seconds;
}

}  // namespace fmha
