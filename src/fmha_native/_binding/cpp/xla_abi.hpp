// The layout of those structures of XLA's foreign function interface that a handler meets. They
// are the same from version 0.1 on, but for fields added at their ends.
#pragma once

#include <cstddef>
#include <cstdint>

namespace xla {

constexpr int32_t major_version = 0, minor_version = 1;

enum Code : int32_t { invalid_argument = 3, exhausted = 8, unimplemented = 12, internal = 13 };
enum AttributeKind : int32_t { scalar = 3, text = 4 };
constexpr int32_t asks_for_metadata = 1;

// Named as in our table of dtypes.
enum Dtype : int32_t {
  BOOL = 1,
  INT8 = 2,
  INT16 = 3,
  INT32 = 4,
  INT64 = 5,
  UINT8 = 6,
  UINT16 = 7,
  UINT32 = 8,
  UINT64 = 9,
  FLOAT16 = 10,
  FLOAT32 = 11,
  FLOAT64 = 12,
  BFLOAT16 = 16,
  E5M2 = 19,
  E4M3FN = 20,
  E4M3FNUZ = 25
};

struct Failure;
struct Context;
struct Extension;

// Starts most of the structures.
struct Head {
  size_t size;
  Extension* extension;
};

struct Version {
  Head head;
  int32_t major, minor;
};

struct Metadata {
  size_t size;
  Version version;
  uint32_t traits;
};

struct Extension {
  size_t size;
  int32_t kind;
  Extension* next;
  Metadata* metadata;  // if that is what it asks for
};

struct Buffer {
  Head head;
  Dtype dtype;
  void* data;
  int64_t rank;
  int64_t* shape;
};

struct Text {
  const char* data;
  size_t size;
};

struct Scalar {
  Dtype dtype;
  void* value;
};

struct Buffers {
  Head head;
  int64_t count;
  int32_t* kinds;
  Buffer** items;
};

struct Attributes {
  Head head;
  int64_t count;
  AttributeKind* kinds;
  Text** names;
  void** items;
};

// The runtime's functions take one of these each, and fill in what is not given.
struct NewFailure {
  Head head;
  const char* message;
  Code code;
};
struct DropFailure {
  Head head;
  Failure* failure;
};
struct GetStream {
  Head head;
  Context* context;
  void* stream;
};
struct Allocate {
  Head head;
  Context* context;
  size_t bytes, alignment;
  void* data;
};
struct Release {
  Head head;
  Context* context;
  size_t bytes;
  void* data;
};
struct GetDevice {
  Head head;
  Context* context;
  int32_t index;
};

struct Runtime {
  Head head;
  Version version;
  void* its_own;
  Failure* (*new_failure)(NewFailure*);
  void* for_messages;
  void (*drop_failure)(DropFailure*);
  void* for_handlers;
  Failure* (*get_stream)(GetStream*);
  void* for_state[4];
  Failure* (*allocate)(Allocate*);
  Failure* (*release)(Release*);
  void* for_threads[6];
  Failure* (*get_device)(GetDevice*);
};

struct Frame {
  Head head;
  const Runtime* runtime;
  Context* context;
  int32_t stage;
  Buffers arguments, results;
  Attributes attributes;
};

}  // namespace xla
