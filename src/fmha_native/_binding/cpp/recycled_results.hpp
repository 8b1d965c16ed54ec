// A NumPy allocator that keeps the memory of a few large results for the next calls. Faulting in
// fresh pages can take longer than a GPU needs to fetch the inputs and compute the result.
#pragma once

#include <Python.h>
#include <numpy/arrayobject.h>

#include <utility>

namespace fmha {

// NumPy allocates and frees with the GIL held.
class RecycledResults {
 public:
  // The capsule for PyDataMem_SetHandler. Arrays made under it own their data as any others do.
  static PyObject* new_handler() {
    usual = static_cast<PyDataMem_Handler*>(
                PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler"))
                ->allocator;
    static PyDataMem_Handler handler{
        "fmha_native", 1, {usual.ctx, take, usual.calloc, usual.realloc, keep}};
    return PyCapsule_New(&handler, "mem_handler", nullptr);
  }

  static constexpr size_t smallest = 256 << 10, largest = 128 << 20;

 private:
  struct Kept {
    void* memory;
    size_t bytes;
  };

  static void* take(void* context, size_t bytes) {
    for (Kept& one : kept) {
      if (one.memory && one.bytes == bytes) return std::exchange(one.memory, nullptr);
    }
    return usual.malloc(context, bytes);
  }

  static void keep(void* context, void* memory, size_t bytes) {
    Kept spare{memory, bytes};
    for (Kept& one : kept) {
      if (spare.memory && bytes <= largest) std::swap(one, spare);
    }
    if (spare.memory) usual.free(context, spare.memory, spare.bytes);
  }

  static inline PyDataMemAllocator usual;
  static inline Kept kept[2];  // the most recently freed first
};

}  // namespace fmha
