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
  std::string problem_class;
  bool is_tuned = false;  // `accepting` is in the order of a ranking
};

// Asks a kernel whose record suits the problem, which is as kernels will see it. 0 is a refusal.
inline int own_rating(const fmha_kernel& record, const Device& device, const Problem& problem,
                      fmha_message* why = nullptr) {
  return problem.has_output() ? record.rate(&record, &problem, &device.info, why) : 1;
}

// Null if every kernel declines. With `only`, no other is asked.
const Kernel* best_kernel(const Site&, const Problem&, const Kernel* only, Report*);

// Throws ErrorKind::unsupported with each kernel's reason.
[[noreturn]] void fail_unsupported(const Site&, const Problem&, const Kernel* only);

// As Python's `Kernel.features` spells a single fmha_feature bit.
const char* feature_name(uint32_t feature);

}  // namespace fmha
