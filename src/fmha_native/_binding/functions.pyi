from collections.abc import Callable
from typing import Any

def operation(define: Callable[..., Any] | None = None, *, returns: type | None = None) -> Any: ...
