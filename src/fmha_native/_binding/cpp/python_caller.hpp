// Calls the core from Python, letting go of the GIL while it works.
#pragma once

#include <Python.h>

#include "call.hpp"
#include "raise_error.hpp"

namespace fmha {

class PythonCaller final : Caller {
 public:
  // Each is given `context`, and returns -1 with a Python exception set if it fails.
  int (*on_allocate)(PyObject*, int row, const Array& fresh, void** address) = nullptr;
  int (*on_running)(PyObject*) = nullptr;
  PyObject* context = nullptr;

  int call(Call& what) { return enter(fmha::call, what); }
  int prepare(Call& what) { return enter(fmha::prepare, what); }

 private:
  // As Python shuts down, taking the GIL unwinds the thread. So it is never taken in a destructor,
  // nor under the catch-all of Cython's `except +`.
  int enter(void (*entry)(Call&, Caller&), Call& what) {
    try {
      entry(what, *this);
    } catch (const std::exception&) {
      end_long_work();
      raise_error();
      return -1;
    }
    end_long_work();
    return 0;
  }

  void* allocate(int row, const Array& fresh) override {
    void* address = nullptr;
    require(on_allocate(context, row, fresh, &address));
    return address;
  }
  void before_running() override { require(on_running(context)); }
  void begin_long_work() override { thread_ = PyEval_SaveThread(); }
  void end_long_work() override {
    if (thread_) PyEval_RestoreThread(std::exchange(thread_, nullptr));
  }

  static void require(int status) {
    if (status < 0) fail(ErrorKind::interrupted, "Python raised an exception");
  }

  PyThreadState* thread_ = nullptr;
};

}  // namespace fmha
