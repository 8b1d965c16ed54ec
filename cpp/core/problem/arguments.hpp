// A call's arrays and options as the caller gave them, before any check.
#pragma once

#include <cstring>
#include <new>
#include <string>
#include <vector>

#include "device.hpp"
#include "errors.hpp"
#include "signature.hpp"

namespace fmha {

// A tensor has four axes, and an operand that holds pairs comes with one more.
constexpr int max_rank = 5;

// Unless it is indirect, it is aligned to its element and in the host's byte order.
struct Array {
  void* data;
  int64_t shape[max_rank];
  int64_t stride[max_rank];  // in bytes; 0 on an axis with fewer than two elements
  int ndim;
  fmha_dtype dtype = FMHA_ABSENT;
  Place place;
  bool is_copy = false;  // made by the caller, of an array that could not be read in place
  // A result that kernels cannot write. They write a fresh array, which the caller copies to it.
  bool is_indirect = false;

  explicit operator bool() const { return dtype != FMHA_ABSENT; }
  bool on_host() const { return dtype != FMHA_ABSENT && !place.is_gpu(); }
};

inline bool same_shape(const Array& a, const Array& b) {
  bool same = a.ndim == b.ndim;
  for (int axis = 0; same && axis < a.ndim; ++axis) same = a.shape[axis] == b.shape[axis];
  return same;
}

// Of two arrays of one shape.
inline bool same_strides(const Array& a, const Array& b) {
  bool same = true;
  for (int axis = 0; same && axis < a.ndim; ++axis) same = a.stride[axis] == b.stride[axis];
  return same;
}

class Arguments {
 public:
  Arguments() {}  // a defaulted one would zero every array, on every call

  const Signature* signature;

  // Comes before any array is added, for an operation that takes lists.
  void set_list_length(int items) { later_items_.resize((items - 1) * signature->lists); }
  // For the caller to fill in.
  Array& add(int number) {
    if (number >= max_operands) return later_items_[number - max_operands];
    if (!has(number)) new (&slots_[number].array) Array;
    given_ |= row_bit(number);
    return slots_[number].array;
  }
  // The operation's own structure of scalar options, for the caller to fill in.
  template <class Options>
  Options& add_options() {
    static_assert(sizeof(Options) <= sizeof options_ && std::is_trivially_copyable_v<Options>);
    return *new (options_) Options;
  }
  void take_options(const Arguments& other) {
    std::memcpy(options_, other.options_, sizeof options_);
  }

  const Array& operator[](int number) const {
    static constexpr Array absent{};
    if (number >= max_operands) return later_items_[number - max_operands];
    return has(number) ? slots_[number].array : absent;
  }
  template <class Options>
  const Options& options() const {
    return *std::launder(reinterpret_cast<const Options*>(options_));
  }
  Rows given() const { return given_; }
  bool has(int row) const { return given_ & row_bit(row); }
  size_t later_item_count() const { return later_items_.size(); }
  int list_length() const { return signature->item_of(max_operands + later_items_.size()); }
  // Of the arrays that were given in these rows.
  Numbers numbers(Rows rows = ~Rows{}) const { return Numbers(given_ & rows, later_items_.size()); }
  std::string name(int number) const;  // "mask", "outs[2]"

 private:
  union Slot {
    Slot() {}  // most stay empty, and clearing them would slow small calls
    Array array;
  };

  Rows given_ = 0;
  Slot slots_[max_operands];
  std::vector<Array> later_items_;
  alignas(8) std::byte options_[240];
};

std::string shape_text(const int64_t* shape, int ndim);  // "(2, 3)"
inline std::string shape_text(const Array& array) { return shape_text(array.shape, array.ndim); }
std::string dtypes_text(fmha_dtypes dtypes);  // "float16 or float32", "integers"

template <class... Parts>
[[noreturn]] void bad_shape(const Arguments& arguments, int number, const Parts&... why) {
  fail(ErrorKind::value, arguments.name(number), " has shape ", shape_text(arguments[number]),
       why...);
}

// Throws unless the array has one of the dtypes that its table allows.
inline void require_dtype(const Arguments& arguments, int number) {
  const Operand& operand = arguments.signature->operand(number);
  const fmha_dtype dtype = arguments[number].dtype;
  if (is_among(dtype, operand.dtypes)) return;
  fail(ErrorKind::type, arguments.name(number), " is ", dtype_name(dtype), "; expected ",
       dtypes_text(operand.dtypes), operand.advice);
}

// Throws unless two arrays have one dtype.
void require_same_dtype(const Arguments& arguments, int number, int other);

// The one GPU that holds arrays, or else the CPU.
Place home_of(const Arguments& arguments);

// Throws unless all but the results have the planned shapes, strides, dtypes and places.
void require_as_planned(const Arguments& given, const Arguments& planned);

}  // namespace fmha
