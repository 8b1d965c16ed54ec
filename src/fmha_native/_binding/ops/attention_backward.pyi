from collections.abc import Iterable
from typing import Protocol, overload, type_check_only

from typing_extensions import Unpack

from fmha_native._binding.plans import Plan
from fmha_native._hints import Array, Backward, Numpy, Own
from fmha_native._records import Explanation, Gradients, Timing

@type_check_only
class _Backward(Protocol):
    __name__: str
    @overload
    def __call__(
        self,
        dout: Array,
        q: Own,
        k: Array,
        v: Array,
        out: Array,
        lse: Array,
        **options: Unpack[Backward],
    ) -> Gradients[Own, None]: ...
    @overload
    def __call__(
        self,
        dout: Array,
        q: Own,
        k: Array,
        v: Array,
        out: Array,
        lse: Array,
        *,
        wrt: Iterable[str],
        **options: Unpack[Backward],
    ) -> Gradients[Own | None, Own | None]: ...
    @overload
    def __call__(
        self,
        dout: Array,
        q: Array,
        k: Array,
        v: Array,
        out: Array,
        lse: Array,
        **options: Unpack[Backward],
    ) -> Gradients[Numpy, None]: ...
    @overload
    def __call__(
        self,
        dout: Array,
        q: Array,
        k: Array,
        v: Array,
        out: Array,
        lse: Array,
        *,
        wrt: Iterable[str],
        **options: Unpack[Backward],
    ) -> Gradients[Numpy | None, Numpy | None]: ...
    @overload
    def plan(
        self,
        dout: Array,
        q: Own,
        k: Array,
        v: Array,
        out: Array,
        lse: Array,
        **options: Unpack[Backward],
    ) -> Plan[Gradients[Own, None]]: ...
    @overload
    def plan(
        self,
        dout: Array,
        q: Own,
        k: Array,
        v: Array,
        out: Array,
        lse: Array,
        *,
        wrt: Iterable[str],
        **options: Unpack[Backward],
    ) -> Plan[Gradients[Own | None, Own | None]]: ...
    @overload
    def plan(
        self,
        dout: Array,
        q: Array,
        k: Array,
        v: Array,
        out: Array,
        lse: Array,
        **options: Unpack[Backward],
    ) -> Plan[Gradients[Numpy, None]]: ...
    @overload
    def plan(
        self,
        dout: Array,
        q: Array,
        k: Array,
        v: Array,
        out: Array,
        lse: Array,
        *,
        wrt: Iterable[str],
        **options: Unpack[Backward],
    ) -> Plan[Gradients[Numpy | None, Numpy | None]]: ...
    def explain(
        self,
        dout: Array,
        q: Array,
        k: Array,
        v: Array,
        out: Array,
        lse: Array,
        *,
        wrt: Iterable[str] = ...,
        **options: Unpack[Backward],
    ) -> Explanation: ...
    def tune(
        self,
        dout: Array,
        q: Array,
        k: Array,
        v: Array,
        out: Array,
        lse: Array,
        *,
        wrt: Iterable[str] = ...,
        **options: Unpack[Backward],
    ) -> list[Timing]: ...

attention_backward: _Backward
