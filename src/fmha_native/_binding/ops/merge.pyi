from collections.abc import Sequence
from typing import Any, Protocol, overload, type_check_only

from typing_extensions import Unpack

from fmha_native._binding.plans import Plan
from fmha_native._hints import Array, Given, Merge, Numpy, Own
from fmha_native._records import Explanation, Timing

@type_check_only
class _Merge(Protocol):
    __name__: str
    @overload
    def __call__(
        self,
        outs: Sequence[Own],
        lses: Sequence[Array],
        *,
        out: None = None,
        **options: Unpack[Merge],
    ) -> tuple[Own, Own]: ...
    @overload
    def __call__(
        self,
        outs: Sequence[Array],
        lses: Sequence[Array],
        *,
        out: None = None,
        **options: Unpack[Merge],
    ) -> tuple[Numpy, Numpy]: ...
    @overload
    def __call__(
        self, outs: Sequence[Array], lses: Sequence[Array], *, out: Given, **options: Unpack[Merge]
    ) -> tuple[Given, Given]: ...
    @overload
    def __call__(
        self,
        outs: Sequence[Array],
        lses: Sequence[Array],
        *,
        out: Array | None,
        **options: Unpack[Merge],
    ) -> tuple[Any, Any]: ...
    @overload
    def plan(
        self,
        outs: Sequence[Own],
        lses: Sequence[Array],
        *,
        out: None = None,
        **options: Unpack[Merge],
    ) -> Plan[tuple[Own, Own]]: ...
    @overload
    def plan(
        self,
        outs: Sequence[Array],
        lses: Sequence[Array],
        *,
        out: None = None,
        **options: Unpack[Merge],
    ) -> Plan[tuple[Numpy, Numpy]]: ...
    @overload
    def plan(
        self, outs: Sequence[Array], lses: Sequence[Array], *, out: Given, **options: Unpack[Merge]
    ) -> Plan[tuple[Given, Given]]: ...
    @overload
    def plan(
        self,
        outs: Sequence[Array],
        lses: Sequence[Array],
        *,
        out: Array | None,
        **options: Unpack[Merge],
    ) -> Plan[tuple[Any, Any]]: ...
    def explain(
        self,
        outs: Sequence[Array],
        lses: Sequence[Array],
        *,
        out: Array | None = None,
        **options: Unpack[Merge],
    ) -> Explanation: ...
    def tune(
        self,
        outs: Sequence[Array],
        lses: Sequence[Array],
        *,
        out: Array | None = None,
        **options: Unpack[Merge],
    ) -> list[Timing]: ...

merge: _Merge
