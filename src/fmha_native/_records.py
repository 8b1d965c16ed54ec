"""What `kernels`, `devices`, `explain`, `tune` and `attention_backward` return."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

import numpy as np


@dataclass(frozen=True, eq=False)
class Kernel(str):
    """One compiled kernel. It is also a string, its name, so it can be passed as `kernel=`."""

    name: str
    op: str
    backend: str
    platform: str
    arch: str
    dtype: np.dtype[Any]
    head_dim: int
    head_dim_v: int
    tile: tuple[int, int, int]
    pipeline: str
    features: frozenset[str]

    def __new__(cls, name: str, *_fields: object, **_named_fields: object) -> Kernel:
        return super().__new__(cls, name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Kernel {self.name}>"

    @property
    def unavailable(self) -> str | None:
        """Why no device here can run it, or None. For a GPU kernel, this opens the driver."""
        from fmha_native import _core  # which imports this module

        return _core.why_unavailable(self.name)


if TYPE_CHECKING:  # Python 3.10 has no generic named tuples.
    from typing_extensions import TypeVar

    _Main = TypeVar("_Main", covariant=True, default=Any)
    _Term = TypeVar("_Term", covariant=True, default=Any)

    class Gradients(NamedTuple, Generic[_Main, _Term]):
        q: _Main = ...  # type: ignore[assignment]
        k: _Main = ...  # type: ignore[assignment]
        v: _Main = ...  # type: ignore[assignment]
        bias: _Term = ...  # type: ignore[assignment]
        sinks: _Term = ...  # type: ignore[assignment]

else:

    class Gradients(NamedTuple):
        """Each has its argument's shape and dtype, or is None if `wrt` does not name it."""

        q: Any = None
        k: Any = None
        v: Any = None
        bias: Any = None
        sinks: Any = None


class Timing(NamedTuple):
    """One call's median time in a kernel, transfers not counted."""

    kernel: Kernel
    seconds: float


@dataclass(frozen=True)
class Device:
    """A device, or with `usable` false, a back end or library that offers none."""

    name: str
    platform: str
    arch: str | None
    description: str
    usable: bool
    reason: str | None


@dataclass(frozen=True)
class Explanation:
    """What a call would do."""

    kernel: Kernel
    device: str
    reason: str
    """Why that device."""
    alternatives: list[Kernel]
    """The device's other kernels that accept the call, the most promising first."""
    rejected: list[tuple[str, str]]
    """Each kernel that declines it, with its reason."""
    copies: list[str]
    """The arguments that cannot be read in place on the host."""
    tuned: bool = False
    """Whether the tuning file chose the kernel, and gave the alternatives their order."""

    def __str__(self) -> str:
        lines = [
            f"{self.kernel}{', as tuned,' * self.tuned} on {self.device} ({self.reason})",
            f"copies: {', '.join(self.copies) or 'none'}",
            f"alternatives: {', '.join(self.alternatives) or 'none'}",
        ]
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in self.rejected:
            names_by_reason.setdefault(reason, []).append(name)
        for reason, (name, *others) in names_by_reason.items():
            lines.append(f"rejected {name}{f' and {len(others)} more' if others else ''}: {reason}")
        return "\n".join(lines)
