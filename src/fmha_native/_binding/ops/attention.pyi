from typing import Any, Literal, Protocol, overload, type_check_only

from typing_extensions import Unpack

from fmha_native._binding.plans import Plan
from fmha_native._hints import AnyAttention, Array, Attention, Given, Numpy, Own
from fmha_native._records import Explanation, Timing

@type_check_only
class _Planner(Protocol):
    @overload
    def __call__(
        self,
        q: Own,
        k: Array,
        v: Array,
        *,
        out: None = None,
        return_lse: Literal[False] = False,
        **options: Unpack[Attention],
    ) -> Plan[Own]: ...
    @overload
    def __call__(
        self,
        q: Own,
        k: Array,
        v: Array,
        *,
        out: None = None,
        return_lse: Literal[True],
        **options: Unpack[Attention],
    ) -> Plan[tuple[Own, Own]]: ...
    @overload
    def __call__(
        self,
        q: Array,
        k: Array,
        v: Array,
        *,
        out: None = None,
        return_lse: Literal[False] = False,
        **options: Unpack[Attention],
    ) -> Plan[Numpy]: ...
    @overload
    def __call__(
        self,
        q: Array,
        k: Array,
        v: Array,
        *,
        out: None = None,
        return_lse: Literal[True],
        **options: Unpack[Attention],
    ) -> Plan[tuple[Numpy, Numpy]]: ...
    @overload
    def __call__(
        self,
        q: Array,
        k: Array,
        v: Array,
        *,
        out: Given,
        return_lse: Literal[False] = False,
        **options: Unpack[Attention],
    ) -> Plan[Given]: ...
    @overload
    def __call__(
        self, q: Array, k: Array, v: Array, **options: Unpack[AnyAttention]
    ) -> Plan[Any]: ...

@type_check_only
class _Attention(Protocol):
    __name__: str
    plan: _Planner
    @overload
    def __call__(
        self,
        q: Own,
        k: Array,
        v: Array,
        *,
        out: None = None,
        return_lse: Literal[False] = False,
        **options: Unpack[Attention],
    ) -> Own: ...
    @overload
    def __call__(
        self,
        q: Own,
        k: Array,
        v: Array,
        *,
        out: None = None,
        return_lse: Literal[True],
        **options: Unpack[Attention],
    ) -> tuple[Own, Own]: ...
    @overload
    def __call__(
        self,
        q: Own,
        k: Array,
        v: Array,
        *,
        out: None = None,
        return_lse: bool,
        **options: Unpack[Attention],
    ) -> Own | tuple[Own, Own]: ...
    @overload
    def __call__(
        self,
        q: Array,
        k: Array,
        v: Array,
        *,
        out: None = None,
        return_lse: Literal[False] = False,
        **options: Unpack[Attention],
    ) -> Numpy: ...
    @overload
    def __call__(
        self,
        q: Array,
        k: Array,
        v: Array,
        *,
        out: None = None,
        return_lse: Literal[True],
        **options: Unpack[Attention],
    ) -> tuple[Numpy, Numpy]: ...
    @overload
    def __call__(
        self,
        q: Array,
        k: Array,
        v: Array,
        *,
        out: None = None,
        return_lse: bool,
        **options: Unpack[Attention],
    ) -> Numpy | tuple[Numpy, Numpy]: ...
    @overload
    def __call__(
        self,
        q: Array,
        k: Array,
        v: Array,
        *,
        out: Given,
        return_lse: Literal[False] = False,
        **options: Unpack[Attention],
    ) -> Given: ...
    @overload
    def __call__(
        self,
        q: Array,
        k: Array,
        v: Array,
        *,
        out: Given,
        return_lse: Literal[True],
        **options: Unpack[Attention],
    ) -> tuple[Given, Any]: ...
    @overload
    def __call__(self, q: Array, k: Array, v: Array, **options: Unpack[AnyAttention]) -> Any: ...
    def explain(
        self, q: Array, k: Array, v: Array, **options: Unpack[AnyAttention]
    ) -> Explanation: ...
    def tune(
        self, q: Array, k: Array, v: Array, **options: Unpack[AnyAttention]
    ) -> list[Timing]: ...

attention: _Attention
plan: _Planner

def explain(q: Array, k: Array, v: Array, **options: Unpack[AnyAttention]) -> Explanation: ...
def tune(q: Array, k: Array, v: Array, **options: Unpack[AnyAttention]) -> list[Timing]: ...
