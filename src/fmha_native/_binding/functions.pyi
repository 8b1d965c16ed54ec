from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, type_check_only

from fmha_native._binding.plans import Plan
from fmha_native._records import Explanation

_P = ParamSpec("_P")

@type_check_only
class Operation(Protocol[_P]):
    def __call__(self, *arguments: _P.args, **options: _P.kwargs) -> Any: ...
    def explain(self, *arguments: _P.args, **options: _P.kwargs) -> Explanation: ...
    def plan(self, *arguments: _P.args, **options: _P.kwargs) -> Plan: ...

def operation(define: Callable[_P, Any]) -> Operation[_P]: ...
