// All that the core knows of an operation, beside its table of operands. Each folder of ops/
// defines one record, and nothing else in the core asks which operation it has.
#pragma once

#include <array>
#include <bit>

#include "fmha/lengths.hpp"
#include "host/thread_pool.hpp"
#include "problem/chunk.hpp"
#include "problem/description.hpp"

namespace fmha {

// What the choice between the CPU and a GPU goes by.
struct Work {
  fmha_dtype dtype;  // of the arithmetic
  double flops, bytes_in, bytes_out;
  double tasks;  // about the most threads, or multiprocessors, that it can keep busy
};

// What sets one class of problem apart from another, for tuning. A size of 0 is left out.
struct Size {
  const char* name;
  int64_t value;
};
using Sizes = std::array<Size, 9>;

// For a size that changes from call to call, so that near ones share a class.
inline int64_t rounded_up(int64_t size) { return std::bit_ceil(uint64_t(size)); }

inline Sizes sizes_of_first_operand(const Problem& problem) {
  const int64_t* shape = problem[0].shape;
  return {{{"rows", rounded_up(shape[0] * shape[1] * shape[2])}, {"D", shape[3]}}};
}

struct Operation {
  // Checks shapes and options, fills in the problem but for its results, and adds those. The
  // problem starts as zeros, and dtypes have been checked against the table. Reads no array.
  void (*describe)(const Arguments&, Description&);

  // Checks what host arrays hold, once their addresses are in the problem. Plans repeat it.
  void (*bind)(const Arguments&, Problem&, Interruption&) = nullptr;
  // Whether binding may read so much that the caller's other threads should run meanwhile.
  bool (*takes_long_to_bind)(const Problem&) = nullptr;

  Work (*cost)(const Problem&);
  Sizes (*sizes)(const Problem&) = sizes_of_first_operand;

  // The axes along which parts of the problem can be solved apart.
  AxisSet (*splittable)(const Problem&);
  std::vector<Chunk> (*split)(const Problem&, AxisSet, const fmha_device_info&) = split_evenly;
  // The only parts of a host operand's token axis that have to cross the bus, or none for all of
  // it. The rest of a result is 0.
  std::vector<Span> (*spans_worth_copying)(const Problem&, int number) = nullptr;
};

#define FMHA_DECLARE(id, name)      \
  namespace name {                  \
  extern const Operation operation; \
  }
FMHA_OPERATIONS(FMHA_DECLARE)
#undef FMHA_DECLARE

inline const Operation& operation_of(fmha_op op) {
#define FMHA_ADDRESS(id, name) &name::operation,
  static constexpr const Operation* operations[] = {FMHA_OPERATIONS(FMHA_ADDRESS)};
#undef FMHA_ADDRESS
  return *operations[op];
}

}  // namespace fmha
