"""Checking and choosing without running: explanations and plans."""

cimport cython
from cpython.sequence cimport PySequence_Fast_ITEMS

from fmha_native._binding.arrays cimport read_inputs, read_keyword
from fmha_native._binding.cpp cimport core
from fmha_native._binding.invocation cimport Function, begin
from fmha_native._binding.registry cimport record_of, records_of
from fmha_native._binding.running cimport prepare, run

from fmha_native._records import Explanation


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
    )


cdef plan_of(Invocation call):
    call.cpp.request.for_plan = True
    prepare(call)
    cdef Plan made = Plan.__new__(Plan, call)
    made.cpp = core.Plan(call.cpp[0])
    made.function = call.function
    made.stream = call.stream
    made.kernel = record_of(call.cpp.choice.kernel)
    made.device = core.python_text(core.place_name(call.cpp.choice.device.place))
    return made


@cython.final
cdef class Plan:
    """A call with fixed shapes, strides, dtypes, device and scalar options. Made by `plan`.

    It is immutable and keeps no array. Call it with every array again, under the same names, and
    with `out` and `stream` if wanted.
    """

    cdef core.Plan cpp
    cdef Function function
    cdef object stream
    cdef readonly object kernel
    cdef readonly str device

    def __cinit__(self, checked=None):
        if type(checked) is not Invocation:
            raise TypeError("a Plan is made by fmha_native.plan(q, k, v, ...)")

    def __repr__(self):
        return f"<Plan for {self.kernel} on {self.device}>"

    def __copy__(self):
        return self

    def __deepcopy__(self, memo, /):
        return self

    def __call__(self, *inputs, stream=None, **arrays):
        cdef Invocation call = begin(self.function, self.stream if stream is None else stream)
        call.cpp.plan = &self.cpp
        names = self.function.inputs
        if len(inputs) != len(names):
            inputs += tuple([arrays.pop(name) for name in names[len(inputs):] if name in arrays])
            if len(inputs) != len(names):
                raise TypeError(f"the plan takes {', '.join(names)}, and other arrays by name")
        read_inputs(call, PySequence_Fast_ITEMS(inputs))
        for name, value in arrays.items():
            if name not in self.function.rows:
                raise TypeError(f"the plan got an unexpected keyword argument {name!r}")
            read_keyword(call, name, value)
        return run(call)
