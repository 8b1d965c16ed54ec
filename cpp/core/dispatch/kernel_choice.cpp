#include "kernel_choice.hpp"

#include <algorithm>

#include "fmha/message.hpp"
#include "tuning.hpp"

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
  static bool covers(const Site& site, const Problem& problem) {
    const Signature& signature = problem.signature();
    return site.rates_no_contents ||
           !(problem.present_rows() & (signature.terms | signature.indices));
  }

  const Kernel* find(const Site& site, const Problem& problem) const {
    const Problem& last = problem_;
    if (&site != site_ || edition_ != tuning_edition() || problem.op != last.op ||
        problem.features != last.features || problem.present_rows() != last.present_rows() ||
        problem.later_item_count != last.later_item_count ||
        problem.scalar_bytes() != last.scalar_bytes()) {
      return nullptr;
    }
    for (const int number : problem.numbers()) {
      if (!alike(problem[number], last[number])) return nullptr;
    }
    return kernel_;
  }

  void keep(const Site& site, uint32_t edition, const Problem& problem, const Kernel* kernel) {
    site_ = &site;
    edition_ = edition;
    problem_ = problem;
    kernel_ = kernel;
  }

 private:
  static bool alike(const fmha_tensor& a, const fmha_tensor& b) {
    const uintptr_t alignment = a.on_gpu ? 256 : 16;
    int64_t difference = (uintptr_t(a.data) ^ uintptr_t(b.data)) & (alignment - 1);
    for (int axis = 0; axis < 4; ++axis) {
      difference |= (a.shape[axis] ^ b.shape[axis]) | (a.stride[axis] ^ b.stride[axis]);
    }
    return difference == 0 && a.dtype == b.dtype && a.on_gpu == b.on_gpu;
  }

  const Site* site_ = nullptr;
  uint32_t edition_;
  Problem problem_;
  const Kernel* kernel_;
};

// The kernels that accept a problem, as they are met. A ranking displaces the highest rated one
// only if that was ranked too: it may be newer, or have declined the call that was timed.
class Contest {
 public:
  explicit Contest(const Ranking* ranking) : ranking_(ranking) {}

  void enter(const Kernel* kernel, int rating) {
    const size_t place = place_of(kernel);
    if (rating > best_rating_) best_ = kernel, best_rating_ = rating, place_of_best_ = place;
    first_place_ = std::min(first_place_, place);
  }

  bool is_tuned() const { return place_of_best_ != unranked; }
  const Kernel* winner() const { return is_tuned() ? (*ranking_)[first_place_] : best_; }

  size_t place_of(const Kernel* kernel) const {
    if (!ranking_) return unranked;
    const auto found = std::ranges::find(*ranking_, kernel);
    return found == ranking_->end() ? unranked : found - ranking_->begin();
  }

 private:
  static constexpr size_t unranked = SIZE_MAX;
  const Ranking* ranking_;
  const Kernel* best_ = nullptr;
  int best_rating_ = 0;
  size_t place_of_best_ = unranked, first_place_ = unranked;
};

Contest contest_of(const Site& site, const Problem& problem, const Kernel* only) {
  Contest contest(only ? nullptr : ranking_for(site, problem));
  const Needs needs(problem);
  for (const Kernel* kernel : site.candidates[problem.op][problem[0].dtype]) {
    if (only && kernel != only) continue;
    if (const int value = needs.rating(*kernel->record, *site.device); value > 0) {
      contest.enter(kernel, value);
    }
  }
  return contest;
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

const Kernel* reported_winner(const Site& site, const Problem& problem, const Kernel* only,
                              Report& report) {
  add_to_report(site, problem, only, report);
  report.problem_class = class_text(problem);
  const Contest contest = contest_of(site, problem, only);
  if ((report.is_tuned = contest.is_tuned())) {
    const auto place = [&](const Kernel* kernel) { return contest.place_of(kernel); };
    std::ranges::stable_sort(report.accepting, {}, place);
  }
  return contest.winner();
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
  if (report) return reported_winner(site, problem, only, *report);
  if (only || !LastChoice::covers(site, problem)) return contest_of(site, problem, only).winner();
  LastChoice& last = LastChoice::of_this_thread();
  if (const Kernel* kernel = last.find(site, problem)) return kernel;
  const uint32_t edition = tuning_edition();
  const Kernel* kernel = contest_of(site, problem, nullptr).winner();
  last.keep(site, edition, problem, kernel);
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
