"""Makes each operation's public function, with its `explain`, `plan` and `tune`."""

from fmha_native._binding.cpp cimport core
from fmha_native._binding.invocation cimport Function, Purpose, begin
from fmha_native._binding.plans cimport explanation_of, plan_of
from fmha_native._binding.rankings cimport entry_of
from fmha_native._binding.running cimport run

from functools import partial

from fmha_native._keywords import hiding_unknown, refuse_unknown
from fmha_native._tuning import tuner


def operation(define=None, *, returns=None):
    """Decorates what defines an operation's function, so that its arguments are written once.

    `define` has the operation's name. It returns a function that passes its own argument to
    `begin_call` with its `**unknown` keywords, reads the call's arguments, and returns `finish` of
    it. If it `returns` a named tuple, that has a field for each result, and its keyword `into`
    gives arrays to write by those names.
    """
    if define is None:
        return partial(operation, returns=returns)
    name = define.__name__
    public = variant(define, returns, Purpose.to_run, name)
    public.explain = variant(define, returns, Purpose.to_explain, f"{name}.explain")
    public.explain.__doc__ = f"Says what `{name}` would do and why, without doing it."
    public.plan = variant(define, returns, Purpose.to_plan, f"{name}.plan")
    public.plan.__doc__ = f"Checks `{name}`'s arguments and chooses its kernel, for many calls."
    public.tune = tuner(public, variant(define, returns, Purpose.to_classify, f"{name}.tune"))
    return public


cdef variant(define, record, Purpose purpose, str qualified_name):
    cdef Function function = Function()
    function.defined = defined = hiding_unknown(define(function))
    defined.__qualname__ = qualified_name
    function.purpose, function.record = purpose, record
    for index in range(core.operation_count):
        if core.signatures[index].name.decode() == define.__name__:
            function.signature = &core.signatures[index]
    rows = {
        keyword_of(&function.signature.operand(row)): row
        for row in range(function.signature.operand_count())
    }
    code = defined.__code__
    function.inputs = code.co_varnames[: code.co_argcount]
    function.input_rows = [rows.pop(name) for name in function.inputs]
    keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    function.rows = {name: row for name, row in rows.items() if name in keywords}
    if record is not None:
        function.rows["into"] = function.signature.first_result()
    return defined


cdef str keyword_of(const core.Operand* operand):
    return (operand.pair_keyword if operand.pair_keyword != NULL else operand.name).decode()


cdef Invocation begin_call(Function function, stream, dict unknown):
    if unknown:
        refuse_unknown(function.defined, unknown)
    return begin(function, stream)


cdef finish(Invocation call):
    if call.function.purpose == Purpose.to_run:
        return run(call)
    if call.function.purpose == Purpose.to_classify:
        return entry_of(call)
    return explanation_of(call) if call.function.purpose == Purpose.to_explain else plan_of(call)
