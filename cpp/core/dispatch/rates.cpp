#include "rates.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <mutex>

#include "call.hpp"
#include "gpu/gpu.hpp"
#include "gpu/pinned.hpp"
#include "host/thread_count.hpp"
#include "ops/attention/options.hpp"
#include "problem/results.hpp"

namespace fmha {
namespace {

// Attention whose arrays all lie in one buffer.
struct Probe {
  static constexpr int64_t channels = 64;
  int64_t heads, rows, keys;

  double flops() const { return 4.0 * channels * heads * rows * keys; }
};

class Stopwatch {
 public:
  static constexpr size_t input_bytes = GpuRates::large_bytes;

  explicit Stopwatch(fmha_dtype dtype) : dtype_(dtype), inputs_(input_bytes, filler) {}

  // A decode step that reads so many bytes.
  Probe reading(double bytes) const {
    constexpr int64_t heads = 16;
    return {heads, 1, int64_t(bytes) / (2 * heads * Probe::channels * element_size(dtype_))};
  }

  double call_seconds(Place place, Probe probe) { return least(place, probe, inputs_.data()); }
  double kernel_seconds(Place place, Probe probe) {
    return least(place, probe, inputs_.data(), Timed::kernel);
  }
  double thread_seconds(Probe probe) { return least({}, probe, inputs_.data(), Timed::one_thread); }
  double pinned_seconds(const Device& gpu, Probe probe) {
    const gpu::PinnedMemory pinned(gpu, input_bytes);
    std::memset(pinned.data(), filler, input_bytes);
    return least(gpu.place, probe, pinned.data());
  }

 private:
  enum class Timed { call, kernel, one_thread };
  static constexpr char filler = 0x3c;  // a small, normal number in every float dtype

  double least(Place place, Probe probe, char* inputs, Timed timed = Timed::call) {
    using Row = Table<fmha_attention>;
    const int64_t row_bytes = Probe::channels * element_size(dtype_);
    std::vector<char> out(probe.heads * probe.rows * row_bytes);
    double seconds = 0, least = INFINITY;
    Call attend(FMHA_OP_ATTENTION);
    attend.arguments.add_options<attention::Options>();
    attend.request.device = place;
    attend.run_options.on_one_thread = timed == Timed::one_thread;
    if (timed == Timed::kernel) attend.run_options.kernel_seconds = &seconds;
    for (const int row : {Row::q, Row::k, Row::v, Row::out}) {
      const bool is_keys = row == Row::k || row == Row::v;
      const int64_t shape[] = {probe.heads, is_keys ? probe.keys : probe.rows, Probe::channels};
      Array& array = attend.arguments.add(row) = fresh_array("a probe", shape, 3, dtype_, {});
      array.data = row == Row::out ? out.data() : inputs + (row == Row::v) * input_bytes / 2;
      // Heads share their inputs where there are too many to fit.
      if (row != Row::out && shape[0] * shape[1] * row_bytes > int64_t(input_bytes / 2)) {
        array.stride[0] = 0;
      }
    }
    // The first calls load kernels and wake threads.
    constexpr int least_calls = 4, most_calls = 32;
    constexpr double enough_seconds = 1e-3;
    double spent = 0;
    for (int i = 0; i < least_calls || (i < most_calls && spent < enough_seconds); ++i) {
      const auto start = std::chrono::steady_clock::now();
      call(attend);
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      least = std::min(least, timed == Timed::kernel ? seconds : elapsed.count());
      if (i > 0) spent += elapsed.count();
    }
    return least;
  }

  const fmha_dtype dtype_;
  std::vector<char> inputs_;
};

CpuRates measure_cpu(Stopwatch& watch) {
  const int threads = thread_count();
  const Probe one_task{1, 64, 128}, task_each{threads, 64, 128}, long_tasks{2 * threads, 128, 512};
  const double alone = watch.thread_seconds(one_task);
  return {.thread_flops = one_task.flops() / alone,
          .team_flops = long_tasks.flops() / watch.call_seconds({}, long_tasks),
          .teamwork_seconds = std::max(watch.call_seconds({}, task_each) - alone, 0.0),
          .bandwidth =
              GpuRates::large_bytes / watch.call_seconds({}, watch.reading(GpuRates::large_bytes))};
}

GpuRates measure_gpu(Stopwatch& watch, const Device& gpu) {
  const Probe full{1, 64 * std::min(gpu.info.multiprocessors, 256), 512};
  const Probe small = watch.reading(GpuRates::small_bytes);
  const Probe large = watch.reading(GpuRates::large_bytes);
  const double call = watch.call_seconds(gpu.place, {1, 16, 16});
  const auto beyond_call = [call](double seconds) {
    return std::max(seconds - call, seconds / 16);
  };
  return {
      .call_seconds = call,
      .flops = full.flops() / watch.kernel_seconds(gpu.place, full),
      .small_seconds = beyond_call(watch.call_seconds(gpu.place, small)),
      .large_seconds = beyond_call(watch.call_seconds(gpu.place, large)),
      .pinned_bandwidth = GpuRates::large_bytes / beyond_call(watch.pinned_seconds(gpu, large))};
}

class KeptRates {
 public:
  using Key = std::tuple<fmha_dtype, const Device*, int>;  // the last is the thread count

  std::optional<Rates> find(const Key& key) {
    const std::lock_guard lock(reading_);
    const auto found = known_.find(key);
    return found == known_.end() ? std::nullopt : std::optional(found->second);
  }

  Rates measure(const Key& key) {
    const std::lock_guard alone(measuring_);
    if (const std::optional<Rates> known = find(key)) return *known;
    const fmha_dtype dtype = std::get<fmha_dtype>(key);
    const Device& gpu = *std::get<const Device*>(key);
    Rates rates = typical_rates(dtype, gpu.info);
    const auto time_both = [&] {
      Stopwatch watch(dtype);
      rates.gpu = measure_gpu(watch, gpu);
      rates.cpu = measure_cpu(watch);
    };
    try {
      if (!gpu::Gpu::of(gpu).for_host_calls.attempt(time_both)) return rates;  // to be tried again
    } catch (const Error& error) {
      if (error.kind != ErrorKind::unsupported) throw;
    }
    const std::lock_guard lock(reading_);
    return known_[key] = rates;
  }

 private:
  std::mutex measuring_, reading_;
  std::map<Key, Rates> known_;
};

// What one thread sustains. The AVX-512 and AMX rates lie between those of two Xeons, with and
// without threads that share cores. The others are scaled by vector width.
double typical_thread_flops(fmha_dtype dtype) {
  static const std::string_view arch = device_at(Place{}).info.arch;
  static const double single = arch == "amx" || arch.starts_with("avx512") ? 80e9
                               : arch == "avx2"                            ? 45e9
                                                                           : 23e9;
  static const double bfloat = arch == "amx" ? 180e9 : arch == "avx512bf16" ? 140e9 : single;
  return dtype == FMHA_FLOAT64 ? 0.45 * single : dtype == FMHA_BFLOAT16 ? bfloat : single;
}

}  // namespace

Rates typical_rates(fmha_dtype dtype, const fmha_device_info& gpu) {
  const double threads = thread_count(), thread_flops = typical_thread_flops(dtype);
  const double slowdown = dtype == FMHA_FLOAT64 ? 150 : dtype == FMHA_FLOAT32 ? 40 : 3;
  const double staging = std::min(threads * 4.5e9, 32e9);
  return {.cpu = {thread_flops, threads * thread_flops, 15e-6, std::min(threads * 10e9, 150e9)},
          .gpu = {38e-6, gpu.flops / slowdown, GpuRates::small_bytes / staging,
                  GpuRates::large_bytes / staging, 45e9}};
}

Rates measured_rates(fmha_dtype dtype, const Device& gpu, Caller& caller) {
  static auto& kept = *new KeptRates;  // other threads may outlive static objects
  const KeptRates::Key key{is_eight_bit(dtype) ? FMHA_FLOAT16 : dtype, &gpu, thread_count()};
  if (const std::optional<Rates> known = kept.find(key)) return *known;
  caller.begin_long_work();
  const Rates rates = kept.measure(key);
  caller.end_long_work();
  return rates;
}

}  // namespace fmha
