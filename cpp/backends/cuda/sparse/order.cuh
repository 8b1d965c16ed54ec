// Orders a chart's jobs, in one block. Most keep their order, in which neighbours share keys. The
// last few waves go from the longest to the shortest, and a job that might outlast the rest goes
// first.
#pragma once

#include "device/overlap.cuh"
#include "device/running_sum.cuh"
#include "sparse/chart.hpp"

namespace fmha::cuda::sparse {

class OrderJobs {
 public:
  static constexpr int kSharedBytes = 0;

  static FMHA_DEVICE void run(const OrderParams& params) {
    __shared__ uint32_t places[kClasses];
    if (threadIdx.x < kClasses) places[threadIdx.x] = 0;
    await_previous_kernel();
    admit_next_kernel();
    const OrderJobs jobs(params);

    for (uint32_t job = params.list.unlisted + threadIdx.x; job < jobs.count_; job += blockDim.x) {
      atomicAdd(&places[jobs.class_of(job)], 1);
    }
    __syncthreads();
    uint32_t listed = params.list.unlisted;
    const uint32_t size = threadIdx.x < kClasses ? places[threadIdx.x] : 0;
    const uint32_t through = running_sum_in_block(size, listed);
    if (threadIdx.x < kClasses) places[threadIdx.x] = through - size;
    __syncthreads();

    uint32_t in_order = places[kInOrder];
    for (uint32_t first = params.list.unlisted; first < jobs.count_; first += blockDim.x) {
      const uint32_t job = first + threadIdx.x;
      const int kind = job < jobs.count_ ? jobs.class_of(job) : -1;
      const uint32_t next = running_sum_in_block(uint32_t{kind == kInOrder}, in_order);
      if (kind >= 0)
        params.list.numbers[kind == kInOrder ? next - 1 : atomicAdd(&places[kind], 1)] = job;
    }
  }

 private:
  static constexpr int kLengths = 128;  // four to each doubling
  static constexpr int kEarly = 0, kInOrder = kLengths, kLate = kInOrder + 1;
  static constexpr int kBlank = kLate + kLengths, kClasses = kBlank + 1;
  static constexpr float kLateWaves = 3;

  FMHA_DEVICE explicit OrderJobs(const OrderParams& params)
      : params_(params), count_(params.chart.count * params.heads) {
    const Chart& chart = params.chart;
    const int lines = chart.count * chart.planes;
    float own = 0, total = 0;
    for (int i = threadIdx.x; i < lines; i += blockDim.x) own += length_of(chart.lines[i]);
    running_sum_in_block(own, total);
    mean_length_ = total / lines;
  }

  // In steps, with one for its start and end.
  static FMHA_DEVICE float length_of(const Line& line) {
    return line.sequence < 0 ? 0 : line.shown + 1;
  }

  FMHA_DEVICE int class_of(uint32_t job) const {
    const Chart& chart = params_.chart;
    const auto [head, line] = job_at(chart, params_.heads, job);
    const float length = length_of(chart.lines[chart.place(head, line)]);
    if (length == 0) return kBlank;
    const int longest_first = kLengths - 1 - (__float_as_int(length) - __float_as_int(1) >> 21);
    const float waves_left = __fdividef(count_ - job, params_.workers);
    if (waves_left <= kLateWaves) return kLate + longest_first;
    return 2 * length > waves_left * mean_length_ ? kEarly + longest_first : kInOrder;
  }

  const OrderParams& params_;
  const uint32_t count_;
  float mean_length_;
};

}  // namespace fmha::cuda::sparse
