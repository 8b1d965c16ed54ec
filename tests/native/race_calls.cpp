// For ThreadSanitizer: calls from many threads while the pool and the registry change under them.
#include <atomic>
#include <cmath>
#include <thread>
#include <vector>

#include "call.hpp"
#include "host/thread_count.hpp"
#include "host/thread_pool.hpp"
#include "ops/attention/options.hpp"
#include "require.hpp"

namespace {

using namespace fmha;

std::vector<float> attend(int64_t rows, int64_t keys) {
  constexpr int64_t heads = 2, depth = 32;
  std::vector<float> input(heads * keys * depth), out(heads * rows * depth);
  for (size_t index = 0; index < input.size(); ++index) input[index] = std::sin(float(index));
  using Row = Table<fmha_attention>;
  Call attend(FMHA_OP_ATTENTION);
  attend.arguments.add_options<attention::Options>();
  for (const int row : {Row::q, Row::k, Row::v, Row::out}) {
    const int64_t shape[] = {heads, row == Row::k || row == Row::v ? keys : rows, depth};
    Array& array = attend.arguments.add(row);
    array = fresh_array("an array", shape, 3, FMHA_FLOAT32, {});
    array.data = row == Row::out ? out.data() : input.data();
  }
  call(attend);
  return out;
}

void run_small_jobs(int round) {
  struct Tally {
    int runs[64] = {}, by_worker[5] = {};
  };
  const fmha_task count = [](void* context, int64_t task, int32_t worker) {
    auto& tally = *static_cast<Tally*>(context);
    ++tally.runs[task];
    ++tally.by_worker[worker];
    if (task % 16 == 0) std::this_thread::yield();
  };
  for (int job = 0; job < 100; ++job) {
    Tally tally;
    parallel_for(64, (round + job) % 5 + 1, count, &tally);
    for (const int runs : tally.runs) require(runs == 1, "every task runs once");
  }
}

void use_registry(int round) {
  add_library(join("/missing/libfmha_", round, ".so"));
  require(device_reports().at(0).reason.empty(), "the CPU is usable");
  const Kernel* kernel = all_kernels().back();
  require(&kernel_named(kernel->record->name) == kernel, "a name finds its kernel");
}

}  // namespace

int main() {
  constexpr int callers = 8, rounds = 6;
  std::vector<std::vector<float>> results(callers * rounds);
  std::vector<std::thread> threads;
  for (int caller = 0; caller < callers; ++caller) {
    threads.emplace_back([&, caller] {
      for (int round = 0; round < rounds; ++round) {
        set_thread_count((caller + round) % 5 + 1);
        results[caller * rounds + round] = round % 2 ? attend(1, 4096) : attend(150, 200);
        run_small_jobs(round);
        use_registry(caller + round);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (size_t index = 0; index < results.size(); ++index) {
    require(results[index] == results[index % 2], "the bits do not depend on the threads");
  }
  std::printf("%zu calls from %d threads agree\n", results.size(), callers);
}
