// Cython gives a class with `__call__` no vectorcall (PEP 590), so each call of one builds a tuple
// and a dictionary.
#pragma once

#include <Python.h>

namespace fmha {

// From now on Python calls objects of this one's type through the function in that field.
inline void call_through(PyObject* object, const void* field) {
  PyTypeObject* type = Py_TYPE(object);
  type->tp_vectorcall_offset = static_cast<const char*>(field) - reinterpret_cast<char*>(object);
  type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
}

}  // namespace fmha
