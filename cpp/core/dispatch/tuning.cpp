#include "tuning.hpp"

#include <atomic>
#include <unordered_map>

#include "kernel_choice.hpp"
#include "operation.hpp"

namespace fmha {
namespace {

RankingFinder ranking_finder = nullptr;
std::atomic<uint32_t> edition{1}, edition_without_rankings{0};

// So that asking for the LSE does not change the output's bits.
uint32_t features_of_class(const Problem& problem) { return problem.features & ~FMHA_LSE; }

// What class_text says, as numbers.
struct Key {
  Key(const Site& at, const Problem& problem)
      : site(&at),
        kind{problem.op, features_of_class(problem), problem[0].dtype, problem[1].dtype} {
    const Sizes named = operation_of(problem.op).sizes(problem);
    for (size_t index = 0; index < named.size(); ++index) sizes[index] = named[index].value;
  }
  bool operator==(const Key&) const = default;

  const Site* site;
  std::array<uint32_t, 4> kind;
  std::array<int64_t, std::tuple_size_v<Sizes>> sizes;
};

struct KeyHash {
  size_t operator()(const Key& key) const noexcept {
    size_t hash = key.kind[1];
    for (const int64_t size : key.sizes) hash = hash * 1000003 + size;
    return hash;
  }
};

struct Answers {
  uint32_t edition = 0;
  std::unordered_map<Key, Ranking, KeyHash> rankings;
};

[[gnu::noinline]] const Ranking* look_up(const Site& site, const Problem& problem, uint32_t now) {
  static thread_local Answers answers;
  const Key key(site, problem);
  auto known = answers.rankings.find(key);
  if (answers.edition != now || known == answers.rankings.end()) {
    Ranking found;
    const Search search = ranking_finder(site, class_text(problem), found);
    if (search == Search::interrupted) {
      fail(ErrorKind::interrupted, "the search for a tuned kernel was interrupted");
    }
    if (search == Search::nothing_is_tuned) edition_without_rankings = now;
    if (std::exchange(answers.edition, now) != now) answers.rankings.clear();
    known = answers.rankings.insert_or_assign(key, std::move(found)).first;
  }
  return known->second.empty() ? nullptr : &known->second;
}

}  // namespace

std::string class_text(const Problem& problem) {
  std::string text = problem.signature().name;
  for (const int row : Numbers(problem.present_rows() & (row_bit(0) | row_bit(1)))) {
    text += join(" ", problem.signature().operands[row].name, "=", dtype_name(problem[row].dtype));
  }
  for (const auto& [name, value] : operation_of(problem.op).sizes(problem)) {
    if (value) text += join(" ", name, "=", value);
  }
  for (uint32_t left = features_of_class(problem); left; left &= left - 1) {
    text += join(" ", feature_name(left));
  }
  return text;
}

void set_ranking_finder(RankingFinder finder) { ranking_finder = finder; }

const Ranking* ranking_for(const Site& site, const Problem& problem) {
  if (problem.features & FMHA_BATCH_INVARIANT) return nullptr;  // a class depends on the batch
  const uint32_t now = edition;
  if (!ranking_finder || edition_without_rankings == now) return nullptr;
  return look_up(site, problem, now);
}

void forget_rankings() { ++edition; }
uint32_t tuning_edition() { return edition; }

}  // namespace fmha
