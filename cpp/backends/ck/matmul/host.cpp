// Which matmul problems an instance takes, and its launch.
#include "matmul/host.hpp"

#include "shared/limits.hpp"

namespace fmha::ck::matmul {
namespace {

// By columns as in x @ w.T.
Order order_of(const fmha_tensor& b) {
  return b.stride[0] == 1 && b.stride[1] != 1 ? Order::by_columns : Order::by_rows;
}

bool fits(const char* name, const fmha_tensor& t, Order order, int alignment, fmha_message* why) {
  const int axis = line_axis(order);
  const int64_t lines = t.shape[axis], width = t.shape[1 - axis];
  if (lines == 0 || width == 0) return true;
  // CK finds the last line by the buffer's size, which overlapping lines would defeat.
  if (lines > 1 && t.stride[axis] >= 0 && t.stride[axis] < width && t.stride[1 - axis] <= 1) {
    return FMHA_DECLINE(why, "%s is broadcast, or its rows overlap", name);
  }
  return reachable(
      {.name = name, .tensor = t, .axis = axis, .element_axis = 1 - axis, .count = lines},
      alignment, why);
}

}  // namespace

int32_t rate(const fmha_kernel* kernel, const fmha_problem* problem, const fmha_device_info*,
             fmha_message* why) {
  const int alignment = instance_of<Instance>(kernel).spec.alignment;
  const auto& [a, b, out] = problem->matmul;
  if (!fits("a", a, Order::by_rows, alignment, why) || !fits("b", b, order_of(b), alignment, why) ||
      !fits("out", out, Order::by_rows, kAnyAlignment, why)) {
    return 0;
  }
  return alignment == kAnyAlignment ? 10 : 200;
}

fmha_status run(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                fmha_message* error) {
  const Instance& instance = instance_of<Instance>(kernel);
  const bool by_rows = order_of(problem->matmul.b) == Order::by_rows;
  return (by_rows ? instance.b_by_rows : instance.b_by_columns).launch(*problem, call, error);
}

}  // namespace fmha::ck::matmul
