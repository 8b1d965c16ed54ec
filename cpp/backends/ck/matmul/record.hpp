// A matmul kernel's record, and the arguments and grid that CK's own host code makes for it.
#pragma once

#include "fmha/dtype.hpp"
#include "matmul/config.hpp"

namespace fmha::ck::matmul {

// CK finds a matrix's last line by the buffer's size, (lines - 1) * pitch + width. A single line
// needs a real pitch for that, and an empty matrix must come to 0.
inline int pitch_of(const fmha_tensor& t, Order order) {
  const int axis = line_axis(order);
  const int64_t width = t.shape[1 - axis];
  return t.shape[axis] > 1 && width > 0 ? t.stride[axis] : width;
}

template <typename Config>
Launch prepare(const fmha_problem& problem) {
  const auto& [a, b, out] = problem.matmul;
  const int m = a.shape[0], n = b.shape[1], k = a.shape[1], splits = 1;
  const auto argument = Config::Kernel::MakeKernelArgs(
      {a.data, b.data, out.data, splits, m, n, k, pitch_of(a, Order::by_rows),
       pitch_of(b, Config::kOrderOfB), pitch_of(out, Order::by_rows)});
  const dim3 grid = Config::Kernel::GridSize(m, n, splits);
  return {argument, {grid.x, grid.y, grid.z}, Config::kThreads};
}

template <typename ByRows, typename ByColumns>
fmha_kernel record(Identity identity, EntryPoint by_rows, EntryPoint by_columns) {
  constexpr Spec spec = ByRows::kSpec;
  static const Instance instance{.spec = spec,
                                 .b_by_rows = {by_rows, prepare<ByRows>},
                                 .b_by_columns = {by_columns, prepare<ByColumns>}};
  static constexpr fmha_matmul_dtypes dtypes{
      .a = only(spec.dtype), .b = only(spec.dtype), .out = only(spec.dtype)};
  return {.name = identity.name,
          .arch = identity.arch,
          .op = FMHA_OP_MATMUL,
          .dtype = spec.dtype,
          .dtypes = &dtypes,
          .tile = {spec.rows, spec.columns, spec.depth},
          .pipeline = "compv3",
          .rate = rate,
          .launch = run,
          .instance = &instance};
}

}  // namespace fmha::ck::matmul
