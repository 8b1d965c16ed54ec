#include "run.hpp"

#include <array>
#include <optional>
#include <utility>

#include "host/thread_pool.hpp"
#include "host_copy.hpp"
#include "operation.hpp"
#include "pinned.hpp"
#include "staging.hpp"
#include "transfer.hpp"

namespace fmha::gpu {
namespace {

bool uses_gpu_memory(const Problem& problem) {
  for (const int number : problem.numbers()) {
    if (problem[number].on_gpu) return true;
  }
  return false;
}

// The kernel was chosen for the whole problem, so that is what runs if it declines a part.
std::vector<Chunk> chunks_for(const fmha_kernel& kernel, const Problem& problem,
                              const fmha_device_info& device) {
  const Operation& operation = operation_of(problem.op);
  std::vector<Chunk> chunks = operation.split(problem, operation.splittable(problem), device);
  const bool accepted = std::ranges::all_of(chunks, [&](const Chunk& chunk) {
    const Problem staged = as_staged(chunk.problem);
    return kernel.rate(&kernel, &staged, &device, nullptr) > 0;
  });
  if (!accepted) {
    chunks.clear();
    chunks.emplace_back(problem);
  }
  return chunks;
}

// A lone chunk has nothing to overlap its download with, unless the kernel writes across the bus.
bool writes_to_host(const Gpu& gpu, const fmha_kernel& kernel, const Problem& problem,
                    int64_t output_bytes) {
  constexpr int64_t most_bytes = 8 << 20;
  if (!kernel.writes_to_host || output_bytes == 0 || output_bytes > most_bytes) return false;
  const fmha_tensor& out = problem[*problem.numbers(problem.signature().results)];
  const bool needs_no_buffer = output_bytes >= min_direct_copy && is_pinned(gpu, out.data);
  return !needs_no_buffer && !skips_output_padding(problem);
}

// Chunks take turns on a few lanes, so that one uploads while another computes and a third
// downloads. Within a lane the stream keeps those three in order.
class Lanes {
 public:
  struct Lane {
    Block memory;
    Handle own_stream;
    fmha_stream stream = nullptr;
  };

  explicit Lanes(Gpu& gpu) : gpu_(gpu) {}
  Lanes(const Lanes&) = delete;
  ~Lanes() {
    for (size_t i = 0; i < count_; ++i) gpu_.drain(lanes_[i].stream);
  }

  // Work follows what is on the caller's stream, if there is one. Short of memory, fewer lanes do
  // the same work.
  void open(size_t chunks, int64_t bytes, std::optional<fmha_stream> callers) {
    while (count_ < std::min(chunks, lanes_.size())) {
      Lane& lane = lanes_[count_];
      try {
        lane.memory = gpu_.memory.take(bytes);
      } catch (const Error& error) {
        if (count_ == 0 || error.kind != ErrorKind::memory) throw;
        return;
      }
      if (count_ > 0 || !callers) lane.own_stream = gpu_.streams.take();
      lane.stream = lane.own_stream ? lane.own_stream.get() : *callers;
      if (callers) gpu_.order(*callers, lane.stream);
      ++count_;
    }
  }

  void finish() {
    for (; count_; --count_) gpu_.call(&fmha_runtime::finish_stream, lanes_[count_ - 1].stream);
  }

  size_t count() const { return count_; }
  const Lane& for_chunk(size_t chunk) const { return lanes_[chunk % count_]; }

 private:
  Gpu& gpu_;
  std::array<Lane, 3> lanes_;
  size_t count_ = 0;
};

// The few new tokens of an update in place are read where they were staged, in pinned memory. With
// no result on the host, there is then nothing to wait for. False if the problem is no such one.
bool update_across_bus(Gpu& gpu, const fmha_kernel& kernel, const Problem& problem,
                       fmha_stream stream) {
  constexpr int64_t most_bytes = 1 << 20;
  if (!problem.updated_rows() || !kernel.writes_to_host) return false;
  const auto [inputs, outputs] = footprint_of(problem);
  if (inputs > most_bytes) return false;
  Block pinned = gpu.pinned.take(inputs + outputs);
  const Staging staging(Chunk(problem), pinned.get(), nullptr);
  copy_for_gpu(staging.uploads);
  try {
    launch(gpu, kernel, staging.problem, stream, nullptr, staging.index_arrays);
    if (outputs == 0) {
      Handle read = gpu.mark(stream);
      gpu.pinned.return_after(std::move(pinned), std::move(read));
      return true;
    }
    gpu.call(&fmha_runtime::finish_stream, stream);
  } catch (...) {
    gpu.drain(stream);
    throw;
  }
  copy_on_host(staging.downloads);
  return true;
}

void run_staged(Gpu& gpu, const fmha_kernel& kernel, const Problem& problem,
                const RunOptions& options, KernelTimer* timer) {
  std::optional<fmha_stream> callers = options.stream;
  if (!callers && uses_gpu_memory(problem)) callers = nullptr;
  if (callers && gpu.is_capturing(*callers)) {
    fail(ErrorKind::value,
         "the stream is capturing a graph, so the inputs and the output must all be on the GPU");
  }

  if (!timer && callers && update_across_bus(gpu, kernel, problem, *callers)) return;

  const std::vector<Chunk> chunks = chunks_for(kernel, problem, gpu.device.info);
  Footprint total;
  int64_t largest = 0;
  for (const Chunk& chunk : chunks) {
    const Footprint footprint = footprint_of(chunk.problem);
    total.inputs += footprint.inputs;
    total.outputs += footprint.outputs;
    largest = std::max(largest, footprint.inputs + footprint.outputs);
  }

  if (chunks.size() > 1) {
    for (const int row : host_operands(problem, problem.signature().results)) {
      if (!is_pinned(gpu, problem[row].data)) prefault(problem[row]);
    }
  }

  Block pinned_outputs;  // outlives the lanes, which wait for the kernel
  // A kernel's time is reported without transfers.
  if (chunks.size() == 1 && !timer && writes_to_host(gpu, kernel, problem, total.outputs)) {
    pinned_outputs = gpu.pinned.take(total.outputs);
  }
  Lanes lanes(gpu);
  lanes.open(chunks.size(), largest, callers);
  Transfer up(gpu, FMHA_TO_GPU, total.inputs), down(gpu, FMHA_TO_HOST, total.outputs);
  Interruption interruption(options.poll_interrupt);
  // A download may wait for its kernel, so it is queued after the next chunk's upload.
  std::vector<Box> downloads;
  fmha_stream download_stream = nullptr;
  for (size_t i = 0; i < chunks.size(); ++i) {
    const Lanes::Lane& lane = lanes.for_chunk(i);
    if (lanes.count() == 1) down.queue(download_stream, std::exchange(downloads, {}));
    if (i >= lanes.count()) {
      gpu.call(&fmha_runtime::finish_stream, lane.stream);
      if (interruption.check()) fail(ErrorKind::interrupted, "interrupted");
    }
    Staging staging(chunks[i], lane.memory.get(), pinned_outputs.get());
    up.queue(lane.stream, staging.uploads);
    launch(gpu, kernel, staging.problem, lane.stream, timer, staging.index_arrays);
    down.queue(download_stream, std::exchange(downloads, std::move(staging.downloads)));
    download_stream = lane.stream;
    copy_on_host(staging.zeros);
  }
  if (!pinned_outputs) down.queue(download_stream, downloads);
  if (chunks.size() > 1) down.finish();
  lanes.finish();
  if (pinned_outputs) copy_on_host(downloads);
  down.collect();
  up.collect();
}

}  // namespace

void run(const Device& device, const fmha_kernel& kernel, const Problem& problem,
         const RunOptions& options) {
  Gpu& gpu = Gpu::of(device);
  const Entered entered(gpu);
  KernelTimer kernel_timer(gpu);
  KernelTimer* timer = options.kernel_seconds ? &kernel_timer : nullptr;
  if (!host_operands(problem, staged_rows(problem)).empty()) {
    run_staged(gpu, kernel, problem, options, timer);
  } else {
    launch(gpu, kernel, problem, options.stream.value_or(nullptr), timer, {}, options.lender);
  }
  if (timer) *options.kernel_seconds = timer->seconds();
}

}  // namespace fmha::gpu
