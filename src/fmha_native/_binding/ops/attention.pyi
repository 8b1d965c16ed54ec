from typing import Any, Literal, SupportsFloat, SupportsIndex

from fmha_native._binding.functions import operation
from fmha_native._binding.plans import Plan
from fmha_native._records import Device, Explanation, Timing

# A result is of q's kind: a NumPy, torch, CuPy or JAX array.
_Array = Any
_Window = tuple[SupportsIndex | None, SupportsIndex | None]
_Seed = SupportsIndex | tuple[SupportsIndex, SupportsIndex] | _Array

@operation
def attention(
    q: _Array,
    k: _Array,
    v: _Array,
    *,
    scale: SupportsFloat | None = None,
    causal: bool = False,
    window: _Window | None = None,
    align: Literal["bottom_right", "top_left"] = "bottom_right",
    q_offset: SupportsIndex | _Array | None = None,
    mask: _Array | None = None,
    mask_block: tuple[int, int] | None = None,
    key_ranges: _Array | None = None,
    bias: _Array | None = None,
    alibi_slopes: _Array | None = None,
    softcap: SupportsFloat | None = None,
    sinks: _Array | None = None,
    q_eff_lens: _Array | None = None,
    kv_eff_lens: _Array | None = None,
    seqstart_q: _Array | None = None,
    seqstart_k: _Array | None = None,
    max_seqlen_q: SupportsIndex | None = None,
    page_table: _Array | None = None,
    dropout: SupportsFloat = 0.0,
    seed: _Seed | None = None,
    q_scale: SupportsFloat | _Array | None = None,
    k_scale: SupportsFloat | _Array | None = None,
    v_scale: SupportsFloat | _Array | None = None,
    layout: Literal["bhsd", "bshd"] = "bhsd",
    out_dtype: object = None,
    batch_invariant: bool = False,
    out: _Array | None = None,
    return_lse: bool = False,
    device: str | Device | None = None,
    kernel: str | None = None,
    stream: object = None,
) -> Any: ...
def plan(q: _Array, k: _Array, v: _Array, **options: Any) -> Plan: ...
def explain(q: _Array, k: _Array, v: _Array, **options: Any) -> Explanation: ...
def tune(q: _Array, k: _Array, v: _Array, **options: Any) -> list[Timing]: ...
