#include "call.hpp"

#include "gpu/gpu.hpp"
#include "gpu/run.hpp"
#include "host/run.hpp"
#include "operation.hpp"
#include "problem/indices.hpp"
#include "problem/results.hpp"

namespace fmha {
namespace {

void describe(const Arguments& arguments, Description& description) {
  const Signature& signature = *arguments.signature;
  for (const int row : Numbers(signature.required & ~arguments.given())) {
    fail(ErrorKind::type, arguments.name(row), " is missing");
  }
  for (const int number : arguments.numbers()) {
    if (arguments[number].ndim < max_rank || signature.operand(number).holds_pairs) continue;
    fail(ErrorKind::value, arguments.name(number), " has ", max_rank, " axes; expected at most 4");
  }
  // An index array's dtype may change between a plan's calls, so it is checked when it is bound.
  for (const int number : arguments.numbers(~signature.indices)) require_dtype(arguments, number);
  Problem& problem = description.problem;
  problem.reset(arguments);
  operation_of(signature.op).describe(arguments, description);
  problem.origin.heads = problem.size_along(Axis::head);
}

// The checks that every call repeats, even through a plan: addresses and contents.
void bind(Call& call, Caller& caller) {
  const Arguments& arguments = call.arguments;
  Checked& checked = call.checked;
  const Signature& signature = *arguments.signature;
  const Operation& operation = operation_of(signature.op);
  Problem& problem = checked.problem;
  const bool is_long = operation.takes_long_to_bind && operation.takes_long_to_bind(problem);
  if (is_long) caller.begin_long_work();
  Interruption interruption(is_long ? call.run_options.poll_interrupt : nullptr);
  checked.home = home_of(arguments);
  for (const int number : arguments.numbers(signature.inputs | signature.terms)) {
    problem[number].data = arguments[number].data;
  }
  for (const int row : arguments.numbers(signature.indices)) {
    bind_indices(arguments, row, checked, interruption);
  }
  bind_results(arguments, checked, call.plan != nullptr);
  if (problem.updated_rows()) check_updated(arguments, checked);
  if (operation.bind) operation.bind(arguments, problem, interruption);
  if (is_long) caller.end_long_work();
}

void report_copies(const Arguments& arguments, const Problem& problem, Report& report) {
  for (const int number : arguments.numbers(problem.present_rows())) {
    const Array& array = arguments[number];
    const bool is_index = arguments.signature->operand(number).role == Role::index;
    const bool is_converted =
        is_index && (array.dtype != problem[number].dtype || array.data != problem[number].data);
    if (array.is_copy || array.is_indirect || is_converted) {
      report.copies.push_back(arguments.name(number));
    }
  }
}

void run(const Choice& choice, const Problem& problem, const RunOptions& options) {
  const fmha_kernel& kernel = *choice.kernel->record;
  if (!choice.device->place.is_gpu()) return run_on_host(*choice.device, kernel, problem, options);
  const auto on_gpu = [&] { gpu::run(*choice.device, kernel, problem, options); };
  if (!choice.yields_to_cpu) return on_gpu();
  // A call that fails has waited for its transfers, so none writes to a result after the CPU.
  if (gpu::Gpu::of(*choice.device).for_host_calls.attempt(on_gpu)) return;
  run(choose_on_cpu(problem), problem, options);
}

}  // namespace

void* Caller::allocate(int, const Array& fresh) {
  fail(ErrorKind::type, "a result of shape ", shape_text(fresh), " is missing");
}

void prepare(Call& call, Caller& caller) {
  const Plan* plan = call.plan;
  if (plan) {
    require_as_planned(call.arguments, plan->arguments);
    call.arguments.take_options(plan->arguments);
    static_cast<Description&>(call.checked) = plan->description;
  } else {
    describe(call.arguments, call.checked);
  }
  bind(call, caller);
  if (Report* report = call.request.report) {
    report_copies(call.arguments, call.checked.problem, *report);
  }
  call.choice = plan ? confirm(plan->choice, call.checked, plan->request)
                     : choose(call.checked, call.request, caller);
}

void call(Call& call, Caller& caller) {
  prepare(call, caller);
  Problem& problem = call.checked.problem;
  for (const int row : problem.numbers(problem.signature().results)) {
    if (!needs_memory(call.arguments, row)) continue;
    problem[row].data = caller.allocate(row, call.checked.result(row).fresh);
  }
  caller.before_running();
  if (!problem.has_output()) return;
  caller.begin_long_work();
  run(call.choice, problem, call.run_options);
}

void call(Call& complete) {
  Caller caller;
  call(complete, caller);
}

}  // namespace fmha
