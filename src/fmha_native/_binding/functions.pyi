from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, overload, type_check_only

from fmha_native._binding.plans import Plan
from fmha_native._records import Explanation, Timing

_P = ParamSpec("_P")

@type_check_only
class Operation(Protocol[_P]):
    def __call__(self, *arguments: _P.args, **options: _P.kwargs) -> Any: ...
    def explain(self, *arguments: _P.args, **options: _P.kwargs) -> Explanation: ...
    def plan(self, *arguments: _P.args, **options: _P.kwargs) -> Plan: ...
    def tune(self, *arguments: _P.args, **options: _P.kwargs) -> list[Timing]: ...

@overload
def operation(define: Callable[_P, Any], *, returns: None = None) -> Operation[_P]: ...
@overload
def operation(
    define: None = None, *, returns: type[Any]
) -> Callable[[Callable[_P, Any]], Operation[_P]]: ...
