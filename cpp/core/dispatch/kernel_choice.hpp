// Which of one device's kernels takes a problem, and why the others do not.
#pragma once

#include "errors.hpp"
#include "problem/problem.hpp"
#include "registry.hpp"

namespace fmha {

// What `explain` shows. Gathering it is slow, so an ordinary call passes none.
struct Report {
  std::string device_reason;
  std::vector<Refusal> refusals;
  std::vector<const Kernel*> accepting;  // the best first
  std::vector<std::string> copies;       // the arrays that are not used in place
};

// The problem is as kernels will see it. 0 is a refusal.
int rating(const Kernel&, const Device&, const Problem&, fmha_message* why = nullptr);

// Null if every kernel declines. With `only`, no other is asked.
const Kernel* best_kernel(const Site&, const Problem&, const Kernel* only, Report*);

// Throws ErrorKind::unsupported with each kernel's reason.
[[noreturn]] void fail_unsupported(const Site&, const Problem&, const Kernel* only);

// As Python's `Kernel.features` spells a single fmha_feature bit.
const char* feature_name(uint32_t feature);

}  // namespace fmha
