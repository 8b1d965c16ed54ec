// Measured rankings of kernels, one for each device and class of problem.
#pragma once

#include <string>
#include <vector>

#include "problem/problem.hpp"
#include "registry.hpp"

namespace fmha {

using Ranking = std::vector<const Kernel*>;  // the fastest first

// Tuning files hold this text, so a change to it needs a migration.
std::string class_text(const Problem&);

enum class Search { interrupted, nothing_is_tuned, done };

// Each thread asks `finder` once for each class, with no lock held, unless nothing is tuned.
using RankingFinder = Search (*)(const Site&, const std::string& problem_class, Ranking& found);
void set_ranking_finder(RankingFinder);

// Null if the class has none. It lasts until this thread asks again.
const Ranking* ranking_for(const Site&, const Problem&);

// Starts a new edition, in which the finder is asked afresh.
void forget_rankings();
uint32_t tuning_edition();

}  // namespace fmha
