#include "cost_model.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "../registry.hpp"
#include "../thread_count.hpp"
#include "chunks.hpp"
#include "fmha/lengths.hpp"
#include "layout.hpp"
#include "pinned.hpp"

namespace fmha::gpu {
namespace {

constexpr double start_seconds = 0.5;
constexpr double calls_per_plan = 1000;
constexpr fmha_device_info typical_gpu{0, "", "", 100, 0, 300e12};
constexpr int64_t task_rows = 64, task_keys = 512;  // the smallest that kernels cut

struct Work {
  double flops = 0, bytes_in = 0, bytes_out = 0;
  double tasks = 0;  // about the most threads, or multiprocessors, that it can keep busy
};

Work work_of(const fmha_problem& problem) {
  const double item = element_size(problem.dtype);
  if (problem.op == FMHA_OP_MATMUL) {
    const fmha_matmul& m = problem.matmul;
    const double rows = m.a.shape[0], depth = m.a.shape[1], columns = m.b.shape[1];
    return {2 * rows * depth * columns, item * depth * (rows + columns), item * rows * columns,
            std::ceil(rows / task_rows) * std::ceil(columns / task_rows)};
  }
  const fmha_attention& a = problem.attention;
  const double heads = a.q.shape[1], channels = a.q.shape[3] + a.v.shape[3];
  double pairs = 0, rows = 0, keys = 0, tasks = 0;
  for (int64_t s = 0; s < a.sequences; ++s) {
    const int64_t q_len = knows_queries(a) ? query_span(a, s).length : a.max_q_len;
    const int64_t kv_len = knows_keys(a) ? key_span(a, s).length : a.max_kv_len;
    const int64_t middle = diagonal_of(a, q_len, kv_len) + q_len / 2;
    const KeyRange seen = keys_in_window(a, middle, middle, kv_len);
    pairs += static_cast<double>(q_len) * (seen.end - seen.begin);
    rows += q_len;
    keys += kv_len;
    const int64_t row_blocks = ceil_div(q_len * (a.q.shape[1] / a.k.shape[1]), task_rows);
    tasks += row_blocks == 1 ? ceil_div(kv_len, task_keys) : row_blocks;
  }
  return {2 * channels * heads * pairs,
          item * (rows * heads * a.q.shape[3] + keys * a.k.shape[1] * channels) +
              distinct_bytes(a.mask) + distinct_bytes(a.bias),
          item * rows * heads * a.v.shape[3], tasks * a.k.shape[1]};
}

// What one thread sustains in attention. The AVX-512 and AMX rates lie between those of two Xeons,
// with and without threads that share cores. The others are scaled by vector width.
double thread_flops(fmha_dtype dtype) {
  const std::string_view arch = device_at(Place{}).info.arch;
  if (dtype == FMHA_BFLOAT16 && arch == "amx") return 180e9;
  if (dtype == FMHA_BFLOAT16 && arch == "avx512bf16") return 140e9;
  const double single = arch == "amx" || arch.starts_with("avx512") ? 80e9
                        : arch == "avx2"                            ? 45e9
                                                                    : 23e9;
  return dtype == FMHA_FLOAT64 ? 0.45 * single : single;
}

double seconds_on_cpu(const Work& work, fmha_dtype dtype) {
  constexpr double call = 3e-6, teamwork = 15e-6, thread_bandwidth = 10e9, bandwidth = 150e9;
  constexpr double share_flops = 1e6, share_bytes = 64 << 10;  // what a thread is woken for
  const double bytes = work.bytes_in + work.bytes_out;
  const double shares = std::max(work.flops / share_flops, bytes / share_bytes);
  const double threads = std::clamp<double>(std::min(shares, work.tasks), 1, thread_count());
  const double computing = work.flops / thread_flops(dtype);
  const double alone = computing + bytes / (2 * thread_bandwidth);
  const double together =
      teamwork + computing / threads + bytes / std::min(threads * thread_bandwidth, bandwidth);
  return call + std::min(alone, together);
}

double seconds_on_gpu(const Work& work, fmha_dtype dtype, const fmha_device_info& gpu,
                      bool pinned = false) {
  constexpr double call = 38e-6, thread_bandwidth = 4.5e9, bandwidth = 32e9, bus = 45e9;
  const double busy = std::min(std::max(work.tasks, 1.0) / gpu.multiprocessors, 1.0);
  const double slowdown = dtype == FMHA_FLOAT64 ? 150 : dtype == FMHA_FLOAT32 ? 70 : 3;
  const double flops = busy * gpu.flops / slowdown;
  const double bytes = work.bytes_in + work.bytes_out;
  const double rate = pinned ? bus : std::min(thread_count() * thread_bandwidth, bandwidth);
  return call + work.flops / flops + bytes / rate;
}

}  // namespace

double cpu_seconds(const fmha_problem& problem) {
  return seconds_on_cpu(work_of(problem), problem.dtype);
}

double gpu_seconds(const Device& device, const fmha_problem& problem) {
  bool pinned = true;
  for_each_host_operand(problem, [&](const fmha_tensor& tensor, Operand operand) {
    pinned = pinned && (operand.is_output() || is_pinned(Gpu::of(device), tensor.data));
  });
  return seconds_on_gpu(work_of(problem), problem.dtype, device.info, pinned);
}

bool worth_starting(const fmha_problem& problem, Occasion occasion) {
  static std::atomic<double> forgone{0};
  const Work work = work_of(problem);
  const double saving =
      seconds_on_cpu(work, problem.dtype) - seconds_on_gpu(work, problem.dtype, typical_gpu);
  if (saving <= 0) return false;
  const double earlier = occasion == Occasion::call ? forgone.fetch_add(saving) : forgone.load();
  return earlier + saving * (occasion == Occasion::plan ? calls_per_plan : 1) > start_seconds;
}

}  // namespace fmha::gpu
