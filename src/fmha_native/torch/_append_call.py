"""The arguments of append's operator."""

from typing import Any, NamedTuple

from torch import Tensor

from ._schema import keywords_of

WRITTEN = "k_cache", "v_cache", "written_k_scale", "written_v_scale"


class Append(NamedTuple):
    """Exported programs hold the names and order."""

    k_cache: Tensor
    v_cache: Tensor | None
    k: Tensor
    v: Tensor | None
    q: Tensor | None
    cos: Tensor | None
    sin: Tensor | None
    positions: Tensor | None
    seqstart: Tensor | None
    page_table: Tensor | None
    interleaved: bool
    write_scales: bool
    layout: str
    named_device: str | None
    named_kernel: str | None
    at: Tensor | None = None
    common_at: int | None = None
    k_scale: Tensor | None = None
    v_scale: Tensor | None = None
    common_k_scale: float | None = None
    common_v_scale: float | None = None
    written_k_scale: Tensor | None = None
    written_v_scale: Tensor | None = None

    def keywords(self) -> dict[str, Any]:
        """Of `fm.append`."""
        given = keywords_of(self)
        if self.cos is not None or self.sin is not None:
            given["rotary"] = given.pop("cos", None), given.pop("sin", None)
        return {"v_cache": None, "v": None, "at": None} | given
