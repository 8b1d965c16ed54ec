from typing import Any, Protocol, overload, type_check_only

from typing_extensions import Unpack

from fmha_native._binding.plans import Plan
from fmha_native._hints import Array, Given, Numpy, Own, Placement
from fmha_native._records import Explanation, Timing

@type_check_only
class _Matmul(Protocol):
    __name__: str
    @overload
    def __call__(
        self, a: Own, b: Array, *, out: None = None, **options: Unpack[Placement]
    ) -> Own: ...
    @overload
    def __call__(
        self, a: Array, b: Array, *, out: None = None, **options: Unpack[Placement]
    ) -> Numpy: ...
    @overload
    def __call__(
        self, a: Array, b: Array, *, out: Given, **options: Unpack[Placement]
    ) -> Given: ...
    @overload
    def __call__(
        self, a: Array, b: Array, *, out: Array | None, **options: Unpack[Placement]
    ) -> Any: ...
    @overload
    def plan(
        self, a: Own, b: Array, *, out: None = None, **options: Unpack[Placement]
    ) -> Plan[Own]: ...
    @overload
    def plan(
        self, a: Array, b: Array, *, out: None = None, **options: Unpack[Placement]
    ) -> Plan[Numpy]: ...
    @overload
    def plan(
        self, a: Array, b: Array, *, out: Given, **options: Unpack[Placement]
    ) -> Plan[Given]: ...
    @overload
    def plan(
        self, a: Array, b: Array, *, out: Array | None, **options: Unpack[Placement]
    ) -> Plan[Any]: ...
    def explain(
        self, a: Array, b: Array, *, out: Array | None = None, **options: Unpack[Placement]
    ) -> Explanation: ...
    def tune(
        self, a: Array, b: Array, *, out: Array | None = None, **options: Unpack[Placement]
    ) -> list[Timing]: ...

matmul: _Matmul
