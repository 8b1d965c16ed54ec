// The entry point. A caller names an operation, adds its arrays and options, and calls:
//
//   Call product(FMHA_OP_MATMUL);
//   product.arguments.add(Table<fmha_matmul>::a) = ...;  // and b, and out
//   call(product);
#pragma once

#include "caller.hpp"
#include "dispatch/device_choice.hpp"

namespace fmha {

struct Plan;

struct Call {
  Call() {}  // as for Arguments
  explicit Call(fmha_op op) { arguments.signature = &signatures[op]; }

  // The caller fills these in.
  Arguments arguments;
  Request request;
  RunOptions run_options;
  const Plan* plan = nullptr;  // stands in for the options and the request

  // The core fills these in.
  Checked checked;
  Choice choice{};
};

// Checks the arguments, chooses a device and a kernel, and runs it. Throws Error. Safe to call from
// many threads at once, and again for a Call that failed.
void call(Call&, Caller&);
void call(Call&);

// All of that but running: for `Request::report`, or to make a plan.
void prepare(Call&, Caller&);

// What a prepared call leaves for later ones like it. Its addresses are never used.
struct Plan {
  Plan() {}
  explicit Plan(const Call& prepared)
      : arguments(prepared.arguments),
        request(prepared.request),
        description(prepared.checked),
        choice(prepared.choice) {}

  Arguments arguments;
  Request request;
  Description description;
  Choice choice;
};

}  // namespace fmha
