#include "run.hpp"

#include <chrono>

#include "errors.hpp"
#include "fmha/message.hpp"
#include "scratch.hpp"
#include "thread_count.hpp"
#include "thread_pool.hpp"

namespace fmha {
namespace {

class CpuCall : public fmha_call {
 public:
  CpuCall(const Device& cpu, const RunOptions& options)
      : fmha_call{}, interruption_(options.poll_interrupt) {
    device = &cpu.info;
    threads = options.on_one_thread ? 1 : thread_count();
    if (const int count = threads_to_borrow(options.open_mp, threads)) {
      threads = count, borrowed_ = &options.open_mp;
    }
    scratch = [](fmha_call* call, size_t bytes) { return self(call).take(bytes); };
    parallel_for = [](fmha_call* call, int64_t count, int32_t workers, fmha_task task, void* data) {
      fmha::parallel_for(count, workers, task, data, &self(call).interruption_,
                         self(call).borrowed_);
    };
    interrupted = [](fmha_call* call) -> int32_t { return self(call).interruption_.check(); };
    error_.text[0] = '\0';
  }

  void launch(const fmha_kernel& kernel, const fmha_problem& problem) {
    const ScopedFloatMode mode(kernel_float_mode);
    const fmha_status status = kernel.launch(&kernel, &problem, this, &error_);
    check(interruption_.happened() ? FMHA_INTERRUPTED : status, error_);
  }

 private:
  static CpuCall& self(fmha_call* call) { return *static_cast<CpuCall*>(call); }

  void* take(size_t bytes) {
    void* memory = scratch_.take(bytes);
    if (!memory) say(&error_, "cannot allocate %zu bytes of working memory on the host", bytes);
    return memory;
  }

  Interruption interruption_;
  const OpenMp* borrowed_ = nullptr;
  HostScratch scratch_;
  fmha_message error_;
};

}  // namespace

void run_on_host(const Device& cpu, const fmha_kernel& kernel, const fmha_problem& problem,
                 const RunOptions& options) {
  CpuCall call(cpu, options);
  if (!options.kernel_seconds) return call.launch(kernel, problem);
  const auto start = std::chrono::steady_clock::now();
  call.launch(kernel, problem);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  *options.kernel_seconds = elapsed.count();
}

}  // namespace fmha
