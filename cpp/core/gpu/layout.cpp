#include "layout.hpp"

#include <array>
#include <cstdlib>

#include "errors.hpp"

namespace fmha::gpu {
namespace {

constexpr int64_t row_alignment = 16;

int64_t padded_row(const fmha_tensor& t, int rank) {
  return round_up(t.shape[rank - 1], row_alignment / element_size(t.dtype));
}

// Outermost first.
std::array<int, 4> axis_order(const fmha_tensor& t, int rank) {
  const bool heads_inside =
      rank == 4 && t.stride[1] != 0 && std::abs(t.stride[1]) < std::abs(t.stride[2]);
  return heads_inside ? std::array{0, 2, 1, 3} : std::array{0, 1, 2, 3};
}

// A broadcast tensor can have more elements than any memory.
int64_t checked_product(int64_t a, int64_t b) {
  int64_t product;
  if (__builtin_mul_overflow(a, b, &product) || product > INT64_C(1) << 56) {
    fail(ErrorKind::memory, "an array is too large to copy to a GPU");
  }
  return product;
}

Placed place(fmha_tensor tensor, char* address, int64_t elements) {
  tensor.data = address;
  tensor.on_gpu = 1;
  return {tensor, round_up(elements * element_size(tensor.dtype), tensor_alignment)};
}

}  // namespace

Placed place_operand(const fmha_tensor& host, int rank, char* address) {
  fmha_tensor tensor = host;
  const auto order = axis_order(host, rank);
  int64_t elements = 1;
  for (int i = rank - 1; i >= 0; --i) {
    const int axis = order[i];
    tensor.stride[axis] = host.shape[axis] > 1 ? elements : 0;
    elements = checked_product(elements, i == rank - 1 ? padded_row(host, rank) : host.shape[axis]);
  }
  return place(tensor, address, elements);
}

Placed place_compactly(const fmha_tensor& host, char* address) {
  fmha_tensor tensor = host;
  int64_t elements = 1;
  for (int axis = 3; axis >= 0; --axis) {
    if (host.stride[axis] == 0 && host.shape[axis] != 0) continue;
    tensor.stride[axis] = elements;
    elements = checked_product(elements, host.shape[axis]);
  }
  return place(tensor, address, elements);
}

Box box_between(const fmha_tensor& to, const fmha_tensor& from, int rank) {
  const fmha_tensor& placed = to.on_gpu ? to : from;
  const int64_t item = element_size(to.dtype);
  Box box{static_cast<char*>(to.data), static_cast<const char*>(from.data), item, 0, {}};
  const auto order = axis_order(placed, rank);
  for (const int axis : std::span(order).first(rank ? rank : 4)) {
    const int64_t size =
        placed.stride[axis] ? to.shape[axis] : std::min<int64_t>(to.shape[axis], 1);
    box.add_axis(size, to.stride[axis] * item, from.stride[axis] * item);
  }
  if (rank) {
    Box::Axis& row = box.axes[rank - 1];
    (to.on_gpu ? row.to : row.from) = item;
    box.slack = padded_row(placed, rank) - row.size;
  }
  return box;
}

}  // namespace fmha::gpu
