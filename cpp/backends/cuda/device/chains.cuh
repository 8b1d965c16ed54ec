// Long sums, taken in chains whose totals wait in local memory.
//
// Tensor cores cut each addition toward zero, so an accumulator loses about 2^-26 of itself with
// every term. Even rounded additions drift when the terms are alike.
#pragma once

#include "device/chains.hpp"
#include "device/numeric.cuh"

namespace fmha::cuda {

template <class T>
constexpr int kChainTerms = chain_terms(std::is_same_v<T, BFloat16>  ? FMHA_BFLOAT16
                                        : std::is_same_v<T, Float16> ? FMHA_FLOAT16
                                                                     : FMHA_FLOAT32);

// The total of the chains so far. As a member, it would take its whole object out of registers.
template <class Real, int N>
class Carry {
 public:
  FMHA_DEVICE void take_from(Real* sums) {
    volatile Real* kept = in_memory();
#pragma unroll
    for (int i = 0; i < N; ++i) kept[i] = sums[i], sums[i] = 0;
  }

  template <class Factor>
  FMHA_DEVICE void add_to(Real* sums, Factor factor_of) {
    const volatile Real* kept = in_memory();
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] += factor_of(i) * kept[i];
  }

 private:
  // Only an index that the compiler cannot know keeps an array out of the registers.
  FMHA_DEVICE volatile Real* in_memory() { return kept_ + threadIdx.y; }

  Real kept_[N];
};

// Calls `add_terms(first, last)` on each chain of the terms from `begin` to `end`.
template <int kTerms, class AddTerms, class SetAside, class TakeBack>
FMHA_DEVICE void in_chains(int begin, int end, AddTerms add_terms, SetAside set_aside,
                           TakeBack take_back) {
#pragma unroll 1
  for (int first = begin;; first += kTerms) {
    add_terms(first, min(first + kTerms, end));
    if (first > begin) take_back();
    if (first + kTerms >= end) return;
    set_aside();
  }
}

// The same for N plain sums, as in a matrix product.
template <class T, int N, class AddTerms>
FMHA_DEVICE void sum_in_chains(float* sums, int terms, AddTerms add_terms) {
  Carry<float, N> carry;
  in_chains<kChainTerms<T>>(
      0, terms, add_terms, [&] { carry.take_from(sums); },
      [&] { carry.add_to(sums, [](int) { return 1.f; }); });
}

}  // namespace fmha::cuda
