// The layout of DLPack 1.x's structures, as its specification fixes it.
#pragma once

#include <cstdint>

namespace dlpack {

enum DeviceType : int32_t {
  cpu = 1,
  cuda = 2,
  cuda_host = 3,
  rocm = 10,
  rocm_host = 11,
  cuda_managed = 13
};
enum TypeCode : uint8_t {
  signed_int = 0,
  unsigned_int = 1,
  ieee_float = 2,
  bfloat = 4,
  complex_float = 5,
  boolean = 6,
  float8_e3m4 = 7,
  float8_e4m3 = 8,
  float8_e4m3b11fnuz = 9,
  float8_e4m3fn = 10,
  float8_e4m3fnuz = 11,
  float8_e5m2 = 12,
  float8_e5m2fnuz = 13,
  float8_e8m0fnu = 14
};
constexpr uint64_t read_only_flag = 1, copied_flag = 2;

struct Tensor {
  void* data;
  int32_t device_type, device_id;
  int32_t ndim;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t* shape;
  int64_t* strides;  // in elements; null for C order
  uint64_t byte_offset;
};

// In a capsule named "dltensor".
struct Managed {
  Tensor tensor;
  void* owner;
  void (*deleter)(Managed*);
};

// In a capsule named "dltensor_versioned".
struct Versioned {
  uint32_t major, minor;
  void* owner;
  void (*deleter)(Versioned*);
  uint64_t flags;
  Tensor tensor;
};

// In a capsule named "dlpack_exchange_api". A function that fails sets a Python exception.
struct Exchange {
  uint32_t major, minor;
  Exchange* older;
  void* unused_here[3];
  int (*view)(void* python_array, Tensor*);  // may be null
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
};

}  // namespace dlpack
