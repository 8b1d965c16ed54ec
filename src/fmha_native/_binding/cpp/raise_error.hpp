// Turns the C++ exception that is being handled into a Python one.
#pragma once

#include <Python.h>

#include <memory>

#include "errors.hpp"

namespace fmha {

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using OwnedObject = std::unique_ptr<PyObject, Release>;

// Paths, and messages cut to fit their buffer, need not be valid UTF-8.
inline PyObject* python_text(std::string_view text) {
  return PyUnicode_DecodeUTF8(text.data(), text.size(), "replace");
}

inline PyObject* python_refusals(const std::vector<Refusal>& refusals) {
  OwnedObject list(PyList_New(0));
  for (const auto& [kernel, reason] : refusals) {
    const OwnedObject pair(Py_BuildValue("NN", python_text(kernel), python_text(reason)));
    if (!list || !pair || PyList_Append(list.get(), pair.get())) return nullptr;
  }
  return list.release();
}

inline void raise_own_error(const char* type_name, PyObject* arguments) {
  const OwnedObject owned(arguments);
  const OwnedObject module(arguments ? PyImport_ImportModule("fmha_native._errors") : nullptr);
  const OwnedObject type(module ? PyObject_GetAttrString(module.get(), type_name) : nullptr);
  if (type) PyErr_SetObject(type.get(), arguments);
}

inline void raise_error() {
  if (PyErr_Occurred()) return;  // one of our callbacks raised it
  const Error error = current_error();
  const OwnedObject text(python_text(error.what()));
  if (!text) return;
  switch (error.kind) {
    case ErrorKind::type: return PyErr_SetObject(PyExc_TypeError, text.get());
    case ErrorKind::value: return PyErr_SetObject(PyExc_ValueError, text.get());
    case ErrorKind::memory: return PyErr_SetObject(PyExc_MemoryError, text.get());
    case ErrorKind::interrupted: return PyErr_SetNone(PyExc_KeyboardInterrupt);
    case ErrorKind::device: return raise_own_error("DeviceError", PyTuple_Pack(1, text.get()));
    case ErrorKind::unsupported:
      return raise_own_error("UnsupportedError",
                             Py_BuildValue("ON", text.get(), python_refusals(error.refusals)));
  }
}

}  // namespace fmha
