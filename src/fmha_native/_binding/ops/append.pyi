from typing import Protocol, overload, type_check_only

from typing_extensions import Unpack

from fmha_native._binding.plans import Plan
from fmha_native._hints import Append, Array, Numpy, Own
from fmha_native._records import Explanation, Timing

@type_check_only
class _Append(Protocol):
    __name__: str
    @overload
    def __call__(
        self,
        k_cache: Array,
        v_cache: Array | None,
        k: Array,
        v: Array | None,
        *,
        at: Array,
        q: None = None,
        **options: Unpack[Append],
    ) -> None: ...
    @overload
    def __call__(
        self,
        k_cache: Array,
        v_cache: Array | None,
        k: Array,
        v: Array | None,
        *,
        at: Array,
        q: Own,
        **options: Unpack[Append],
    ) -> Own: ...
    @overload
    def __call__(
        self,
        k_cache: Array,
        v_cache: Array | None,
        k: Array,
        v: Array | None,
        *,
        at: Array,
        q: Array,
        **options: Unpack[Append],
    ) -> Numpy: ...
    @overload
    def plan(
        self,
        k_cache: Array,
        v_cache: Array | None,
        k: Array,
        v: Array | None,
        *,
        at: Array,
        q: None = None,
        **options: Unpack[Append],
    ) -> Plan[None]: ...
    @overload
    def plan(
        self,
        k_cache: Array,
        v_cache: Array | None,
        k: Array,
        v: Array | None,
        *,
        at: Array,
        q: Own,
        **options: Unpack[Append],
    ) -> Plan[Own]: ...
    @overload
    def plan(
        self,
        k_cache: Array,
        v_cache: Array | None,
        k: Array,
        v: Array | None,
        *,
        at: Array,
        q: Array,
        **options: Unpack[Append],
    ) -> Plan[Numpy]: ...
    def explain(
        self,
        k_cache: Array,
        v_cache: Array | None,
        k: Array,
        v: Array | None,
        *,
        at: Array,
        q: Array | None = None,
        **options: Unpack[Append],
    ) -> Explanation: ...
    def tune(
        self,
        k_cache: Array,
        v_cache: Array | None,
        k: Array,
        v: Array | None,
        *,
        at: Array,
        q: Array | None = None,
        **options: Unpack[Append],
    ) -> list[Timing]: ...

append: _Append
