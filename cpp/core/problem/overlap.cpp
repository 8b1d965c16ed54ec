#include "overlap.hpp"

#include <algorithm>
#include <cstdlib>

namespace fmha {
namespace {

// Two elements meet when a sum of multiples of the strides reaches a given distance.
class StrideSum {
 public:
  // Lets the sum include 0 to `most` times `stride`.
  void allow(int64_t stride, int64_t most) {
    if (stride == 0 || most == 0) return;
    Term* place = std::find_if(terms_, terms_ + count_, [&](Term t) { return t.stride <= stride; });
    if (place == terms_ + count_ || place->stride != stride) {
      std::copy_backward(place, terms_ + count_, terms_ + count_ + 1);
      *place = {stride, 0};
      ++count_;
    }
    place->most += most;
    total_ += stride * most;
  }

  bool reaches(int64_t distance) { return reaches(distance, 0, total_); }

 private:
  struct Term {
    int64_t stride, most;
  };

  // Largest stride first, so that the usual nested layouts leave one or two choices a level.
  bool reaches(int64_t distance, int index, int64_t available) {
    if (distance < 0 || distance > available) return false;
    if (distance == 0 || --patience_ < 0) return true;
    const auto [stride, most] = terms_[index];
    const int64_t rest = available - stride * most;
    const int64_t least = distance > rest ? ceil_div(distance - rest, stride) : 0;
    for (int64_t times = std::min(most, distance / stride); times >= least; --times) {
      if (reaches(distance - times * stride, index + 1, rest)) return true;
    }
    return false;
  }

  Term terms_[2 * max_rank + 1];
  int count_ = 0;
  int64_t total_ = 0, patience_ = 1 << 22;
};

bool is_empty(const Array& array) { return std::count(array.shape, array.shape + array.ndim, 0); }

struct Extent {
  int64_t first, last;  // addresses of bytes
};

Extent extent_of(const Array& array) {
  const auto start = reinterpret_cast<intptr_t>(array.data);
  Extent extent{start, start + element_size(array.dtype) - 1};
  for (int axis = 0; axis < array.ndim; ++axis) {
    const int64_t reach = array.stride[axis] * (array.shape[axis] - 1);
    (reach < 0 ? extent.first : extent.last) += reach;
  }
  return extent;
}

}  // namespace

bool overlaps(const Array& a, const Array& b) {
  if (a.place != b.place || is_empty(a) || is_empty(b)) return false;
  const Extent in_a = extent_of(a), in_b = extent_of(b);
  if (in_a.last < in_b.first || in_b.last < in_a.first) return false;
  // Walk up from a's first byte and down from b's last.
  StrideSum sum;
  for (const Array* array : {&a, &b}) {
    sum.allow(1, element_size(array->dtype) - 1);
    for (int axis = 0; axis < array->ndim; ++axis) {
      sum.allow(std::abs(array->stride[axis]), array->shape[axis] - 1);
    }
  }
  return sum.reaches(in_b.last - in_a.first);
}

bool overlaps_itself(const Array& array) {
  if (is_empty(array)) return false;
  // Two elements first differ on some axis: at least one step there, any either way after it.
  for (int first = 0; first < array.ndim; ++first) {
    if (array.shape[first] == 1) continue;
    const int64_t step = std::abs(array.stride[first]);
    int64_t slack = element_size(array.dtype) - 1;
    for (int axis = first + 1; axis < array.ndim; ++axis) {
      slack += std::abs(array.stride[axis]) * (array.shape[axis] - 1);
    }
    if (slack < step) continue;
    StrideSum sum;
    sum.allow(step, array.shape[first] - 2);
    sum.allow(1, 2 * (element_size(array.dtype) - 1));
    for (int axis = first + 1; axis < array.ndim; ++axis) {
      sum.allow(std::abs(array.stride[axis]), 2 * (array.shape[axis] - 1));
    }
    if (sum.reaches(slack - step)) return true;
  }
  return false;
}

}  // namespace fmha
