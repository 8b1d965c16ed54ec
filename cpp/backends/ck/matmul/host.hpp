// What the host knows of a matmul kernel.
#pragma once

#include "shared/compiled.hpp"

namespace fmha::ck::matmul {

// Whether the adjacent elements of a matrix form its rows or its columns: its lines.
enum class Order { by_rows, by_columns };

constexpr int line_axis(Order order) { return order == Order::by_rows ? 0 : 1; }

// One entry of the manifest, for one arch.
struct Spec {
  fmha_dtype dtype;
  int alignment;  // elements in one load, which the lines of a and b must allow
  int rows, columns, depth;
  int wave_rows;
};

struct Instance {
  Spec spec;
  CompiledKernel b_by_rows, b_by_columns;
};

Rate rate;
Run run;

}  // namespace fmha::ck::matmul
