#include "kernel_choice.hpp"

#include <algorithm>

#include "fmha/message.hpp"

namespace fmha {
namespace {

struct FeatureWords {
  const char *name, *phrase;
};

const FeatureWords& words_of(uint32_t features) {
#define FMHA_WORDS(id, bit, name, phrase) {name, phrase},
  static constexpr FeatureWords words[] = {FMHA_FEATURES(FMHA_WORDS)};
#undef FMHA_WORDS
  return words[std::countr_zero(features)];
}

// What a problem asks of a kernel's record, gathered once for all the kernels.
class Needs {
 public:
  explicit Needs(const Problem& problem)
      : problem_(problem),
        head_dim_(problem.size_along(Axis::channel)),
        head_dim_v_(problem.size_along(Axis::value_channel)) {
    for (const int number : problem.numbers()) {
      dtypes_[problem.signature().row_of(number)] |= only(problem[number].dtype);
    }
  }

  int rating(const fmha_kernel& record, const Device& device, fmha_message* why = nullptr) const {
    if (record.op != problem_.op) {
      return FMHA_DECLINE(why, "it computes %s", signatures[record.op].name);
    }
    const auto* taken = static_cast<const fmha_dtypes*>(record.dtypes);
    for (const int row : Numbers(problem_.present_rows())) {
      if (dtypes_[row] & ~taken[row]) return why ? decline_dtype(row, taken[row], why) : 0;
    }
    if (head_dim_ > record.head_dim || head_dim_v_ > record.head_dim_v) {
      return FMHA_DECLINE(why, "it takes head dims up to D=%d and Dv=%d, not D=%d and Dv=%d",
                          record.head_dim, record.head_dim_v, head_dim_, head_dim_v_);
    }
    if (const uint32_t missing = problem_.features & ~record.features) {
      return FMHA_DECLINE(why, "it was built without %s", words_of(missing).phrase);
    }
    return own_rating(record, device, problem_, why);
  }

 private:
  int decline_dtype(int row, fmha_dtypes taken, fmha_message* why) const {
    const Operand& operand = problem_.signature().operands[row];
    if (!taken) {
      return FMHA_DECLINE(why, "it was built without %s",
                          operand.feature ? words_of(operand.feature).phrase : operand.name);
    }
    const std::string reason =
        join("it takes ", dtypes_text(taken), ", not ", dtypes_text(dtypes_[row] & ~taken),
             row ? ", as " : "", row ? operand.name : "");
    return FMHA_DECLINE(why, "%s", reason.c_str());
  }

  const Problem& problem_;
  const int head_dim_, head_dim_v_;
  fmha_dtypes dtypes_[max_operands] = {};
};

// The last choice that this thread made: the layers of a model ask the same thing in a row.
class LastChoice {
 public:
  // Inlined, the compiler would look its address up again for each field.
  [[gnu::noinline]] static LastChoice& of_this_thread() {
    static thread_local LastChoice last;
    return last;
  }

  // Kernels may rate the contents of terms and index arrays, which no key can hold.
  static bool covers(const Problem& problem) {
    const Signature& signature = problem.signature();
    return !(problem.present_rows() & (signature.terms | signature.indices));
  }

  const Kernel* find(const Site& site, const Problem& problem) const {
    const Problem& last = problem_;
    if (&site != site_ || problem.op != last.op || problem.features != last.features ||
        problem.present_rows() != last.present_rows() ||
        problem.later_item_count != last.later_item_count ||
        problem.scalar_bytes() != last.scalar_bytes()) {
      return nullptr;
    }
    for (const int number : problem.numbers()) {
      if (!alike(problem[number], last[number])) return nullptr;
    }
    return kernel_;
  }

  void keep(const Site& site, const Problem& problem, const Kernel* kernel) {
    site_ = &site;
    problem_ = problem;
    kernel_ = kernel;
  }

 private:
  static bool alike(const fmha_tensor& a, const fmha_tensor& b) {
    const uintptr_t alignment = a.on_gpu ? 256 : 16;
    int64_t difference = (uintptr_t(a.data) ^ uintptr_t(b.data)) % alignment;
    for (int axis = 0; axis < 4; ++axis) {
      difference |= (a.shape[axis] ^ b.shape[axis]) | (a.stride[axis] ^ b.stride[axis]);
    }
    return difference == 0 && a.dtype == b.dtype && a.on_gpu == b.on_gpu;
  }

  const Site* site_ = nullptr;
  Problem problem_;
  const Kernel* kernel_;
};

const Kernel* highest_rated(const Site& site, const Problem& problem, const Kernel* only) {
  const Needs needs(problem);
  const Kernel* best = nullptr;
  int best_rating = 0;
  for (const Kernel* kernel : site.candidates[problem.op][problem[0].dtype]) {
    if (only && kernel != only) continue;
    if (const int value = needs.rating(*kernel->record, *site.device); value > best_rating) {
      best = kernel;
      best_rating = value;
    }
  }
  return best;
}

void add_to_report(const Site& site, const Problem& problem, const Kernel* only, Report& report) {
  const auto asked = [&](const Kernel* k) {
    return only ? k == only : k->record->op == problem.op;
  };
  const Needs needs(problem);
  std::vector<std::pair<int, const Kernel*>> accepting;
  for (const Kernel* kernel : site.runnable) {
    if (!asked(kernel)) continue;
    fmha_message why{};
    if (const int value = needs.rating(*kernel->record, *site.device, &why); value > 0) {
      accepting.emplace_back(value, kernel);
    } else {
      report.refusals.push_back({kernel->record->name, why.text});
    }
  }
  for (const auto& [kernel, reason] : site.unfit) {
    if (asked(kernel)) report.refusals.push_back({kernel->record->name, reason});
  }
  std::ranges::stable_sort(accepting, std::greater{}, [](const auto& pair) { return pair.first; });
  for (const auto& [value, kernel] : accepting) report.accepting.push_back(kernel);
}

// One line for each distinct reason.
std::string summary_of(const std::vector<Refusal>& refusals) {
  std::string text;
  for (const Refusal& refusal : refusals) {
    if (&*std::ranges::find(refusals, refusal.reason, &Refusal::reason) != &refusal) continue;
    const auto others = std::ranges::count(refusals, refusal.reason, &Refusal::reason) - 1;
    text += join("\n  ", refusal.kernel, others ? join(" and ", others, " more") : "", ": ",
                 refusal.reason);
  }
  return text;
}

}  // namespace

const char* feature_name(uint32_t feature) { return words_of(feature).name; }

const Kernel* best_kernel(const Site& site, const Problem& problem, const Kernel* only,
                          Report* report) {
  if (report) add_to_report(site, problem, only, *report);
  if (only || !LastChoice::covers(problem)) return highest_rated(site, problem, only);
  LastChoice& last = LastChoice::of_this_thread();
  const Kernel* kernel = last.find(site, problem);
  if (!kernel) last.keep(site, problem, kernel = highest_rated(site, problem, nullptr));
  return kernel;
}

void fail_unsupported(const Site& site, const Problem& problem, const Kernel* only) {
  Report report;
  add_to_report(site, problem, only, report);
  Error error(ErrorKind::unsupported,
              join(only ? "the named kernel declines" : "no kernel accepts", " this problem on ",
                   place_name(site.device->place), report.refusals.empty() ? "" : ":",
                   summary_of(report.refusals)));
  error.refusals = std::move(report.refusals);
  throw error;
}

}  // namespace fmha
