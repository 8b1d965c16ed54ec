"""The function that layers call."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from transformers.utils.import_utils import is_torchdynamo_exporting

from ..torch._attend import attend, check_tensor, dropout_options
from . import batching
from .additive import restated
from .carriers import entries_of, visibility_of
from .documents import Starts, starts_for, with_documents
from .layers import judge
from .masks import overrides_causality
from .naming import refusal
from .probe import OUR_NAMES
from .visibility import Visibility

_MOST_CHANNELS = 1024


def attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: Tensor | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    output_attentions: bool | None = None,
    **other_options: Any,
) -> tuple[Tensor, Tensor | None]:
    for name, tensor in ("position_bias", position_bias), ("s_aux", s_aux):
        if tensor is not None:
            check_tensor(name, tensor)
    config = getattr(module, "config", None)
    if is_causal is None:
        is_causal = getattr(module, "is_causal", None)
    # To compare them would tie an exported program to one side of the window.
    window = None if is_torchdynamo_exporting() else other_options.get("sliding_window")
    if isinstance(window, int) and key.shape[2] <= window:
        del other_options["sliding_window"]
    given = [name for name, x in other_options.items() if x is not None and x is not False]
    if is_batched := "write_index" in given:
        given = [name for name in given if name not in (*batching.OPTIONS, "sliding_window")]
    scoring = {
        "scaling": scaling,
        "position_bias": position_bias,
        "softcap": softcap,
        "s_aux": s_aux,
    }
    scoring = {name: x for name, x in scoring.items() if x is not None}
    reason, causal = _judge(
        type(module),
        type(module if config is None else config),
        tuple(given),
        None if is_causal is None else bool(is_causal),
        attention_mask is None and overrides_causality(config),
        attention_mask is not None,
        True if query.shape[1] != key.shape[1] else False,  # noqa: SIM210 (it may be symbolic)
        tuple(scoring),
    )
    if reason:
        raise refusal(type(module).__name__, reason)

    options: dict[str, Any] = {OUR_NAMES[name]: x for name, x in scoring.items()}
    options["causal"] = causal and query.shape[2] > 1
    options["align"] = "bottom_right"  # some models keep only their last queries
    if module.training:  # as in eager; some layers pass their rate all the time
        options.update(dropout_options(dropout, query))
    mask = None
    if is_batched:
        if attention_mask is not None or position_bias is not None or output_attentions:
            raise refusal(type(module).__name__, "has scores that continuous batching cannot pack")
        key, value, found = batching.from_cache(module, key, value, other_options)
        options.update(found)
    else:
        starts = starts_for(module, other_options, query, key)
        query, mask = _add_masking(options, attention_mask, starts, query, key)

    def mean_of(values: Tensor) -> Tensor:
        return attend(query, key, values, mask, grouped=True, **options)

    out = mean_of(value).transpose(1, 2).contiguous()
    if not output_attentions:
        return out, None
    # The weights are the output for values that form the identity.
    identity = torch.eye(key.shape[2], dtype=key.dtype, device=key.device)
    parts = torch.split(identity, _MOST_CHANNELS, -1)
    return out, torch.cat([mean_of(x.expand(*key.shape[:2], -1, -1)) for x in parts], -1)


def _add_masking(
    options: dict[str, Any], mask: Tensor | None, starts: Starts | None, query: Tensor, key: Tensor
) -> tuple[Tensor, Tensor | None]:
    """Puts what it can among the options. Returns the query to use, and any mask that is left."""
    bias, causal = options.get("bias"), options["causal"]
    if starts is not None and mask is None and bias is None and len(query) == 1:
        options.update({"seqstart_q": starts[0], "seqstart_k": starts[1]})
        return query, None
    visibility = _visibility(mask, query, key, causal)
    if visibility is not None:
        mask = visibility.mask
    elif mask is not None:
        mask = entries_of(mask)
        if mask.shape[-1] > key.shape[2]:
            mask = mask[..., : key.shape[2]]
        query, mask, options["bias"] = restated(query, mask, bias, "sinks" in options)
    if starts is not None:
        rest = Visibility(causal, q_offset=key.shape[2] - query.shape[2])
        visibility = with_documents(visibility or rest, starts, query)
    if visibility is not None:
        options.update(visibility._replace(mask=None).options())
    return query, mask


def _visibility(mask: Tensor | None, query: Tensor, key: Tensor, causal: bool) -> Visibility | None:
    """What can stand for the mask, in a layer that may be causal of itself."""
    visibility = None if mask is None else visibility_of(mask)
    if mask is None or visibility is None or (causal and not visibility.causal):
        return None
    fits = mask.shape[0] == len(query) == len(key) and mask.shape[2] == query.shape[2]
    return visibility if fits and mask.shape[3] == key.shape[2] else None


# It reads source and runs probes, which the compiler must not trace.
@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _judge(*facts: Any) -> tuple[str, bool]:
    return judge(*facts)
