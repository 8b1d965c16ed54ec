// How a host tensor lies once it is on a GPU.
#pragma once

#include "box.hpp"
#include "problem/problem.hpp"

namespace fmha::gpu {

inline constexpr int64_t tensor_alignment = 256;

// The numbers of the tensors in these rows that are on the host.
inline std::vector<int> host_operands(const Problem& problem, Rows rows) {
  std::vector<int> numbers;
  for (const int number : problem.numbers(rows)) {
    if (!problem[number].on_gpu) numbers.push_back(number);
  }
  return numbers;
}

// The rows that a kernel must find on the GPU.
inline Rows staged_rows(const Problem& problem) {
  return problem.signature().inputs | problem.signature().results;
}

// A tensor on the GPU, and the room it takes up to the next aligned address.
struct Placed {
  fmha_tensor tensor;
  int64_t bytes;
};

// Contiguous rows that start 16 bytes apart or a multiple. Heads and positions keep their order,
// so that neither side of the copy is a transposition.
Placed place_operand(const fmha_tensor& host, int rank, char* address);
// C order, with broadcast axes kept as they are.
Placed place_compactly(const fmha_tensor& host, char* address);

// The copy between two tensors of one shape, of which one is on the GPU. `rank` is an operand's,
// or 0 for a tensor that is placed compactly.
Box box_between(const fmha_tensor& to, const fmha_tensor& from, int rank = 0);

}  // namespace fmha::gpu
