// For ThreadSanitizer: calls from many threads while the pool and the registry change under them.
#include <atomic>
#include <cmath>
#include <map>
#include <numeric>
#include <thread>
#include <vector>

#include "call.hpp"
#include "host/thread_count.hpp"
#include "host/thread_pool.hpp"
#include "ops/append/options.hpp"
#include "ops/attention_backward/options.hpp"
#include "ops/merge/options.hpp"
#include "require.hpp"

namespace {

using namespace fmha;

using Floats = std::vector<float>;
constexpr int64_t kHeads = 2, kDepth = 32;

// A call whose float32 arrays are filled with a wave.
class Sample : public Call {
 public:
  using Call::Call;

  void add(int number, std::vector<int64_t> shape) {
    Floats& values = memory_[number];
    values.resize(std::reduce(shape.begin(), shape.end(), 1, std::multiplies{}));
    for (size_t index = 0; index < values.size(); ++index) values[index] = std::sin(float(index));
    Array& array = arguments.add(number);
    array = fresh_array("an array", shape.data(), shape.size(), FMHA_FLOAT32, {});
    array.data = values.data();
  }

  Floats result(int row) {
    call(*this);
    return memory_[row];
  }

 private:
  std::map<int, Floats> memory_;
};

template <int64_t rows, int64_t keys>
Floats attend() {
  using Row = Table<fmha_attention>;
  Sample sample(FMHA_OP_ATTENTION);
  sample.arguments.add_options<attention::Options>();
  for (const int row : {Row::q, Row::out}) sample.add(row, {kHeads, rows, kDepth});
  for (const int row : {Row::k, Row::v}) sample.add(row, {kHeads, keys, kDepth});
  return sample.result(Row::out);
}

// One head, whose pieces pass their sums from thread to thread.
Floats differentiate() {
  using Row = Table<fmha_attention_backward>;
  Sample sample(FMHA_OP_ATTENTION_BACKWARD);
  sample.arguments.add_options<attention_backward::Options>().wanted =
      row_bit(Row::dq) | row_bit(Row::dk) | row_bit(Row::dv);
  for (const int row : {Row::dout, Row::q, Row::k, Row::v, Row::out, Row::dq, Row::dk, Row::dv}) {
    sample.add(row, {400, 8});
  }
  sample.add(Row::lse, {400});
  return sample.result(Row::dk);
}

Floats store() {
  using Row = Table<fmha_append>;
  Sample sample(FMHA_OP_APPEND);
  sample.arguments.add_options<append::Options>().at = 5;
  sample.add(Row::k, {kHeads, 4000, kDepth});
  sample.add(Row::k_cache, {kHeads, 4096, kDepth});
  return sample.result(Row::k_cache);
}

Floats join_parts() {
  using Row = Table<fmha_merge>;
  Sample sample(FMHA_OP_MERGE);
  sample.arguments.add_options<merge::Options>();
  sample.arguments.set_list_length(2);
  for (const int part : {0, 1}) {
    sample.add(sample.arguments.signature->number_of(Row::outs, part), {kHeads, 4000, kDepth});
    sample.add(sample.arguments.signature->number_of(Row::lses, part), {kHeads, 4000});
  }
  sample.add(Row::out, {kHeads, 4000, kDepth});
  sample.add(Row::lse, {kHeads, 4000});
  return sample.result(Row::out);
}

constexpr Floats (*kCalls[])() = {attend<150, 200>, attend<1, 4096>, differentiate, store,
                                  join_parts};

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
  constexpr int callers = 8, rounds = std::size(kCalls);
  std::vector<std::vector<float>> results(callers * rounds);
  std::vector<std::thread> threads;
  for (int caller = 0; caller < callers; ++caller) {
    threads.emplace_back([&, caller] {
      for (int round = 0; round < rounds; ++round) {
        set_thread_count((caller + round) % 5 + 1);
        results[caller * rounds + round] = kCalls[round]();
        run_small_jobs(round);
        use_registry(caller + round);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (size_t index = 0; index < results.size(); ++index) {
    require(results[index] == results[index % rounds], "the bits do not depend on the threads");
  }
  std::printf("%zu calls from %d threads agree\n", results.size(), callers);
}
