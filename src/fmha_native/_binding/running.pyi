from collections.abc import Callable
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")

def timed(
    function: Callable[_P, _R], /, *arguments: _P.args, **options: _P.kwargs
) -> tuple[_R, float]: ...
