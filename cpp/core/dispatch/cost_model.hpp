// Estimates by which `device=None` sends host arrays to the CPU or to a GPU.
#pragma once

#include "caller.hpp"
#include "problem/problem.hpp"

namespace fmha {

struct Estimates {
  double cpu_seconds, gpu_seconds;  // transfers included
};

// By this machine's measured rates, unless one device is far ahead by the typical ones.
Estimates estimate(const Problem& problem, const Device& gpu, Caller& caller);

// A plan counts as many calls. A question counts as one, and is not remembered.
enum class Occasion { call, plan, question };

// Asked while no GPU has been started. True once the time that a typical GPU would have saved, on
// this occasion and the earlier ones, exceeds the time it takes to start one.
bool worth_starting(const Problem& problem, Occasion occasion);

}  // namespace fmha
