"""Checking and choosing without running: explanations and plans."""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport uint32_t

from fmha_native._binding.arrays cimport read_inputs, read_keyword
from fmha_native._binding.cpp cimport core
from fmha_native._binding.invocation cimport Function, begin
from fmha_native._binding.registry cimport record_of, records_of
from fmha_native._binding.running cimport prepare, run

from types import GenericAlias

from fmha_native._keywords import advice_on
from fmha_native._records import Explanation


cdef extern from "vectorcall.hpp":
    void call_through "fmha::call_through"(object, const void* field)
    Py_ssize_t PyVectorcall_NARGS(size_t)
    object PyVectorcall_Call(object, tuple, dict)


cdef explanation_of(Invocation call):
    cdef core.Report report
    call.cpp.request.report = &report
    prepare(call)
    return Explanation(
        kernel=record_of(call.cpp.choice.kernel),
        device=core.python_text(core.place_name(call.cpp.choice.device.place)),
        reason=core.python_text(report.device_reason),
        alternatives=records_of(report.accepting)[1:],
        rejected=core.python_refusals(report.refusals),
        copies=[core.python_text(name) for name in report.copies],
        tuned=report.is_tuned,
    )


cdef plan_of(Invocation call):
    call.cpp.request.for_plan = True
    prepare(call)
    cdef Plan made = Plan.__new__(Plan, call)
    made.cpp = core.Plan(call.cpp[0])
    made.function = call.function
    made.stream = call.stream
    made.updated = call.updated
    made.kernel = record_of(call.cpp.choice.kernel)
    made.device = core.python_text(core.place_name(call.cpp.choice.device.place))
    return made


@cython.final
cdef class Plan:
    """A call with fixed shapes, strides, dtypes, device and scalar options. Made by `plan`.

    It is immutable and keeps no array. Call it with every array again, under the same names, and
    with `out` (or `into`) and `stream` if wanted.
    """

    cdef object (*entry)(Plan, PyObject**, size_t, PyObject*)
    cdef core.Plan cpp
    cdef Function function
    cdef object stream
    cdef uint32_t updated
    cdef readonly object kernel
    cdef readonly str device

    def __cinit__(self, checked=None):
        if type(checked) is not Invocation:
            raise TypeError("a Plan is made by fmha_native.plan(q, k, v, ...)")
        self.entry = call_plan
        call_through(self, &self.entry)

    @classmethod
    def __class_getitem__(cls, result):
        return GenericAlias(cls, result)

    def __repr__(self):
        return f"<Plan for {self.kernel} on {self.device}>"

    def __copy__(self):
        return self

    def __deepcopy__(self, memo, /):
        return self

    def __call__(self, *inputs, **arrays):
        return PyVectorcall_Call(self, inputs, arrays)


cdef call_plan(Plan plan, PyObject** values, size_t flagged_count, PyObject* keywords):
    cdef Py_ssize_t index, count = PyVectorcall_NARGS(flagged_count)
    cdef tuple names = <tuple>keywords if keywords else ()
    if count != len(plan.function.inputs):
        arrays = {names[index]: <object>values[count + index] for index in range(len(names))}
        return call_by_names(plan, [<object>values[index] for index in range(count)], arrays)
    stream = plan.stream
    for index in range(len(names)):
        if <str>names[index] == "stream" and <object>values[count + index] is not None:
            stream = <object>values[count + index]
    cdef Invocation call = begin(plan.function, stream)
    call.cpp.plan = &plan.cpp
    call.updated = plan.updated
    read_inputs(call, values)
    for index in range(len(names)):
        name = str(names[index])
        if name in plan.function.rows:
            read_keyword(call, name, <object>values[count + index])
        elif name != "stream":
            advice = advice_on(name, [*plan.function.rows, "stream"])
            raise TypeError(f"the plan got an unexpected keyword argument {name!r}{advice}")
    return run(call)


cdef call_by_names(Plan plan, list inputs, dict arrays):
    names = plan.function.inputs
    inputs += [arrays.pop(name) for name in names[len(inputs):] if name in arrays]
    if len(inputs) != len(names):
        raise TypeError(f"the plan takes {', '.join(names)}, and other arrays by name")
    return plan(*inputs, **arrays)
