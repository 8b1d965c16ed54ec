// libFuzzer on validation, choice and launch. A call is refused, or every kernel agrees on it.
#include "fuzzed_arguments.hpp"
#include "host/thread_count.hpp"
#include "require.hpp"

namespace {

using namespace fmha;

class Allocator : public Caller {
  // Every bit is set, which is NaN in each float dtype.
  void* allocate(int, const Array& fresh) override {
    const int64_t size = element_size(fresh.dtype);
    const auto bytes = std::reduce(fresh.shape, fresh.shape + fresh.ndim, size, std::multiplies{});
    return memory_.emplace_back(bytes, -1).data();
  }

  std::vector<std::vector<char>> memory_;
};

void append_values(const fmha_tensor& t, std::vector<double>& values) {
  for (int64_t index = 0; index < t.shape[0] * t.shape[1] * t.shape[2] * t.shape[3]; ++index) {
    int64_t offset = 0;
    for (int64_t axis = 0, rest = index; axis < 4; rest /= t.shape[axis++]) {
      offset += rest % t.shape[axis] * t.stride[axis];
    }
    values.push_back(load_float(t, offset));
  }
}

// The elements of every result.
std::vector<double> results_of(const FuzzedArguments& fuzzed, const Kernel* kernel) {
  Call made;
  made.arguments = fuzzed.arguments;
  made.request.kernel = kernel;
  Allocator allocator;
  call(made, allocator);
  const Problem& problem = made.checked.problem;
  std::vector<double> values;
  for (const int row : problem.numbers(problem.signature().results)) {
    append_values(problem[row], values);
    if (row != problem.signature().first_result() || !fuzzed.is_average) continue;
    for (const double value : values) {
      require(!fuzzed.is_tame || std::abs(value) <= 1.02, "an output lies among its values");
    }
  }
  return values;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  FuzzedDataProvider data(bytes, size);
  const size_t rival = data.ConsumeIntegral<uint8_t>();
  const FuzzedArguments fuzzed(data);
  Report report;
  Call checked;
  checked.arguments = fuzzed.arguments;
  checked.request = {.device = Place{}, .report = &report};
  try {
    Caller caller;
    prepare(checked, caller);
  } catch (const Error& error) {
    require(error.kind == ErrorKind::type || error.kind == ErrorKind::value,
            "it is an argument error");
    return 0;
  }
  const Kernel* best = checked.choice.kernel;
  require(best == report.accepting.at(0), "the best rated kernel is chosen");
  set_thread_count(1);
  const std::vector<double> first = results_of(fuzzed, best);
  set_thread_count(3);
  const Kernel* other = report.accepting[rival % report.accepting.size()];
  const std::vector<double> second = results_of(fuzzed, other);

  const Problem& problem = checked.checked.problem;
  bool is_narrow = element_size(problem[0].dtype) == 2;
  for (const int row : problem.numbers(problem.signature().results)) {
    is_narrow |= element_size(problem[row].dtype) == 2;
  }
  const double allowed = other == best ? 0 : is_narrow ? 0.04 : 1e-4;
  for (size_t index = 0; fuzzed.is_tame && index < first.size(); ++index) {
    const double size = fuzzed.is_average ? 1 : 1 + std::abs(first[index]);
    require(
        first[index] == second[index] || std::abs(first[index] - second[index]) <= allowed * size,
        "kernels agree, and one kernel gives the same bits on any number of threads");
  }
  return 0;
}
