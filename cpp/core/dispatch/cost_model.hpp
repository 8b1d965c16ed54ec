// Estimates by which `device=None` sends host arrays to the CPU or to a GPU.
#pragma once

#include "problem/problem.hpp"

namespace fmha {

double cpu_seconds(const Problem& problem);
// Transfers included.
double gpu_seconds(const Device& device, const Problem& problem);

// A plan counts as many calls. A question counts as one, and is not remembered.
enum class Occasion { call, plan, question };

// Asked while no GPU has been started. True once the time that a typical GPU would have saved, on
// this occasion and the earlier ones, exceeds the time it takes to start one.
bool worth_starting(const Problem& problem, Occasion occasion);

}  // namespace fmha
