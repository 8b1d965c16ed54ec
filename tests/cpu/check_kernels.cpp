// check_kernels PREFIX CASES: runs each kernel whose name starts with PREFIX on random problems,
// against a float64 reference and with two thread counts.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "attention_case.hpp"
#include "fmha/plugin.h"

namespace {

// Lends a kernel memory full of NaN, and plays its threads one after another.
struct Call : fmha_call {
  std::vector<void*> lent;

  explicit Call(int32_t thread_count) : fmha_call{} {
    threads = thread_count;
    scratch = [](fmha_call* call, size_t bytes) {
      void* memory = nullptr;
      if (posix_memalign(&memory, 256, bytes)) std::abort();
      static_cast<Call*>(call)->lent.push_back(memory);
      return std::memset(memory, -1, bytes);
    };
    parallel_for = [](fmha_call*, int64_t count, int32_t workers, fmha_task task, void* context) {
      for (int64_t index = 0; index < count; ++index)
        task(context, index, int32_t(index % workers));
    };
    interrupted = [](fmha_call*) { return 0; };
  }
  ~Call() { std::ranges::for_each(lent, std::free); }
};

struct MatmulCase {
  fmha_problem problem{};
  Array a, b, out;

  MatmulCase(Dice& dice, fmha_dtype dtype) {
    const auto size = [&] {
      return dice.one_in(3) ? 16 * dice.between(1, 6) : dice.between(1, dice.pick({9, 70, 300}));
    };
    const int64_t rows = dice.one_in(3) ? dice.between(1, 9) : size(), columns = size();
    const int64_t depth = rows < 10 && dice.one_in(3) ? 1104 : dice.one_in(10) ? 0 : size();
    a = Array(dice, dtype, {rows, depth, 1, 1});
    b = Array(dice, dtype, {depth, columns, 1, 1});
    out = Array(dice, dtype, {rows, columns, 1, 1});
    a.fill([&](Index) { return dice.real(); });
    b.fill([&](Index) { return dice.real(); });
    problem.op = FMHA_OP_MATMUL;
    problem.matmul = {a.tensor, b.tensor, out.tensor};
  }

  double error(double factor = 1) const {
    double worst = 0;
    for_each_index(out.shape(), [&](Index at) {
      double sum = 0, size = 1;
      for (int64_t k = 0; k < a.shape()[1]; ++k) {
        const double term = a[{at[0], k}] * b[{k, at[1]}];
        sum += term;
        size += std::abs(term);
      }
      const double allowed =
          epsilon_of(out.tensor.dtype) * std::abs(sum) + 4 * epsilon_of(FMHA_FLOAT32) * size;
      const double share = std::abs(factor * out[at] - sum) / allowed;
      worst = std::max(worst, std::isnan(share) ? INFINITY : share);
    });
    return worst;
  }
};

// Adds 1 to `caught` if the check rejects this output once it is 2% too large.
template <class Case>
double error_of(const fmha_kernel& kernel, uint64_t seed, int& caught) {
  Dice dice(seed);
  Case test(dice, kernel.dtype);
  Call alone(1), crowd(16);
  if (kernel.launch(&kernel, &test.problem, &alone, nullptr) != FMHA_OK) return INFINITY;
  const double error = test.error();
  caught += test.error(1.02) > 1;
  const std::vector<char> bytes = test.out.bytes();
  test.out.fill([](Index) { return NAN; });
  if (kernel.launch(&kernel, &test.problem, &crowd, nullptr) != FMHA_OK) return INFINITY;
  return test.out.bytes() == bytes ? error : INFINITY;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return std::puts("usage: check_kernels PREFIX CASES"), 2;
  const fmha_plugin& plugin = *fmha_cpu_plugin();
  const int cases = std::atoi(argv[2]);
  int checked = 0, failures = 0, caught = 0;
  for (size_t i = 0; i < plugin.kernel_count; ++i) {
    const fmha_kernel& kernel = plugin.kernels[i];
    if (!std::string_view(kernel.name).starts_with(argv[1])) continue;
#ifndef FMHA_AMX_MODEL
    if (fmha_message why; !plugin.runs_on(&kernel, nullptr, &why)) {
      std::printf("%s: skipped, %s\n", kernel.name, why.text);
      continue;
    }
#endif
    double worst = 0;
    for (uint64_t seed = i << 20; seed < (i << 20) + cases; ++seed, ++checked) {
      const double error = kernel.op == FMHA_OP_MATMUL
                               ? error_of<MatmulCase>(kernel, seed, caught)
                               : error_of<AttentionCase>(kernel, seed, caught);
      worst = std::max(worst, error);
      if (error <= 1) continue;
      ++failures;
      std::printf("%s: FAILED with seed %llu\n", kernel.name,
                  static_cast<unsigned long long>(seed));
    }
    std::printf("%s: largest error %.2f of the allowance\n", kernel.name, worst);
  }
  std::printf("%d problems, %d failed; a planted fault showed in %d\n", checked, failures, caught);
  // It cannot show in a problem with no visible key.
  return failures > 0 || 4 * caught <= 3 * checked;
}
