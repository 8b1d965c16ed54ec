#include "cost_model.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "gpu/layout.hpp"
#include "gpu/pinned.hpp"
#include "host/thread_count.hpp"
#include "operation.hpp"
#include "rates.hpp"

namespace fmha {
namespace {

constexpr double start_seconds = 0.5;
constexpr double calls_per_plan = 1000;
constexpr fmha_device_info typical_gpu{0, "", "", 100, 0, 300e12};
// Operations and bytes that any CPU gets through before a GPU would have answered.
constexpr double negligible_work = 1e5;
// Past this ratio of the typical estimates, measuring would not reverse them.
constexpr double beyond_doubt = 8;

Work work_of(const Problem& problem) { return operation_of(problem.op).cost(problem); }

double seconds_on_cpu(const Work& work, const CpuRates& cpu) {
  constexpr double call = 3e-6, least_thread_bandwidth = 10e9;
  constexpr double share_flops = 1e6, share_bytes = 64 << 10;  // what a thread is woken for
  const double thread_bandwidth = std::max(cpu.bandwidth / thread_count(), least_thread_bandwidth);
  const double bytes = work.bytes_in + work.bytes_out;
  const double alone = work.flops / cpu.thread_flops + bytes / (2 * thread_bandwidth);
  if (alone <= cpu.teamwork_seconds) return call + alone;
  const double shares = std::max(work.flops / share_flops, bytes / share_bytes);
  const double half_tasks = 2 * work.tasks;  // which the CPU cuts rather than leave threads idle
  const double threads = std::clamp<double>(std::min(shares, half_tasks), 1, thread_count());
  const double together = cpu.teamwork_seconds +
                          work.flops / std::min(threads * cpu.thread_flops, cpu.team_flops) +
                          bytes / std::min(threads * thread_bandwidth, cpu.bandwidth);
  return call + std::min(alone, together);
}

// A small transfer overlaps nothing, so its bytes cost more each.
double staging_seconds(double bytes, const GpuRates& gpu) {
  constexpr double small = GpuRates::small_bytes, large = GpuRates::large_bytes;
  if (bytes <= small) return gpu.small_seconds * bytes / small;
  if (bytes >= large) return gpu.large_seconds * bytes / large;
  return std::lerp(gpu.small_seconds, gpu.large_seconds, (bytes - small) / (large - small));
}

double seconds_on_gpu(const Work& work, const GpuRates& gpu, int multiprocessors, bool pinned) {
  const double busy = std::min(std::max(work.tasks, 1.0) / multiprocessors, 1.0);
  const double bytes = work.bytes_in + 2 * work.bytes_out;  // nothing overlaps a last download
  return gpu.call_seconds + work.flops / (busy * gpu.flops) +
         (pinned ? bytes / gpu.pinned_bandwidth : staging_seconds(bytes, gpu));
}

Estimates estimate_by(const Rates& rates, const Work& work, const fmha_device_info& gpu,
                      bool pinned) {
  return {seconds_on_cpu(work, rates.cpu),
          seconds_on_gpu(work, rates.gpu, gpu.multiprocessors, pinned)};
}

}  // namespace

Estimates estimate(const Problem& problem, const Device& device, Caller& caller) {
  bool pinned = true;
  for (const int number : gpu::host_operands(problem, problem.signature().inputs)) {
    pinned = pinned && gpu::is_pinned(gpu::Gpu::of(device), problem[number].data);
  }
  const Work work = work_of(problem);
  const fmha_device_info& gpu = device.info;
  const Estimates typical = estimate_by(typical_rates(work.dtype, gpu), work, gpu, pinned);
  const auto [less, more] = std::minmax(typical.cpu_seconds, typical.gpu_seconds);
  if (more > beyond_doubt * less) return typical;
  return estimate_by(measured_rates(work.dtype, device, caller), work, gpu, pinned);
}

bool worth_starting(const Problem& problem, Occasion occasion) {
  static std::atomic<double> forgone{0};
  const Work work = work_of(problem);
  if (work.flops + work.bytes_in + work.bytes_out < negligible_work) return false;
  const auto [on_cpu, on_gpu] =
      estimate_by(typical_rates(work.dtype, typical_gpu), work, typical_gpu, false);
  const double saving = on_cpu - on_gpu;
  if (saving <= 0) return false;
  const double earlier = occasion == Occasion::call ? forgone.fetch_add(saving) : forgone.load();
  return earlier + saving * (occasion == Occasion::plan ? calls_per_plan : 1) > start_seconds;
}

}  // namespace fmha
