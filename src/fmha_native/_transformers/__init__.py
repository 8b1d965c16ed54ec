"""The transformers adapter. A model gives what "eager" gives, or is refused by name."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import sdpa_mask
from transformers.utils.import_utils import is_tracing

from ..torch._attend import attend, check_tensor, dropout_options
from .layers import judge
from .models import Habits, fixed_attention_table, habits
from .probe import OUR_NAMES

NAME = "fmha_native"
_LEAST_TO_SKIP = 128
_MOST_CHANNELS = 1024
_LEAST_TO_HIDE = 1000
_USUAL_SCORE = 8


def register() -> None:
    AttentionInterface.register(NAME, _attention)
    # Without a mask function, transformers passes no mask and padding would be attended to.
    AttentionMaskInterface.register(NAME, _mask)
    _check_models_when_built()


@functools.cache
def _check_models_when_built() -> None:
    """Some models index a table of classes by our name, and die of a bare KeyError."""
    choose = PreTrainedModel.get_correct_attn_implementation

    @functools.wraps(choose)
    def checked(self: Any, requested_attention: Any, is_init_check: bool = False) -> Any:
        if requested_attention == NAME and is_init_check:  # noqa: SIM102
            if reason := fixed_attention_table(self):
                raise _refusal(type(self).__name__, reason)
        return choose(self, requested_attention, is_init_check)

    PreTrainedModel.get_correct_attn_implementation = checked  # type: ignore[method-assign]


def _mask(*arguments: Any, **options: Any) -> Tensor | None:
    config = options.get("config")
    model = Habits(*_habits(type(config)))
    if model.refusal:
        raise _refusal(model.name, model.refusal)
    # A causal mask is left out only where `_attention` can restore it.
    square_or_one_row = options.get("q_length", 0) in (1, options.get("kv_length"))
    if not (square_or_one_row and model.causal_flags and not _overrides_causality(config)):
        options["allow_is_causal_skip"] = False
    mask: Tensor | None = sdpa_mask(*arguments, **options)
    if mask is None or (model.boolean_masks and not _may_encode_nothing(options)):
        return mask
    dtype = options.get("dtype", torch.float32)
    return torch.where(mask, mask.new_zeros((), dtype=dtype), torch.finfo(dtype).min)


def _may_encode_nothing(options: dict[str, Any]) -> bool:
    """Eager averages over a source that is all padding, and poolers and decoders read that."""
    padding = options.get("attention_mask")
    if padding is None or "allow_is_bidirectional_skip" not in options:
        return False
    return is_tracing(padding) or not padding.any(-1).all()


def _attention(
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
    if isinstance(window := other_options.get("sliding_window"), int) and key.shape[2] <= window:
        del other_options["sliding_window"]
    given = [name for name, x in other_options.items() if x is not None and x is not False]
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
        attention_mask is None and _overrides_causality(config),
        attention_mask is not None,
        True if query.shape[1] != key.shape[1] else False,  # noqa: SIM210 (it may be symbolic)
        tuple(scoring),
    )
    if reason:
        raise _refusal(type(module).__name__, reason)

    options: dict[str, Any] = {OUR_NAMES[name]: x for name, x in scoring.items()}
    options["causal"] = causal and query.shape[2] > 1
    options["align"] = "bottom_right"  # some models keep only their last queries
    if module.training:  # as in eager; some layers pass their rate all the time
        options.update(dropout_options(dropout, query))
    if attention_mask is not None and attention_mask.shape[-1] > key.shape[2]:
        attention_mask = attention_mask[..., : key.shape[2]]
    if attention_mask is not None and s_aux is None and _may_saturate_gradients(attention_mask):
        query, attention_mask, position_bias = _level_hidden_rows(
            query, attention_mask, position_bias
        )
        options["bias"] = position_bias
    if attention_mask is not None and _hides_whole_tiles(attention_mask):
        options["bias"] = (
            attention_mask if position_bias is None else position_bias + attention_mask
        )
        attention_mask = _keys_with_weight(attention_mask)

    def mean_of(values: Tensor) -> Tensor:
        return attend(query, key, values, attention_mask, grouped=True, **options)

    out = mean_of(value).transpose(1, 2).contiguous()
    if not output_attentions:
        return out, None
    # The weights are the output for values that form the identity.
    identity = torch.eye(key.shape[2], dtype=key.dtype, device=key.device)
    parts = torch.split(identity, _MOST_CHANNELS, -1)
    return out, torch.cat([mean_of(x.expand(*key.shape[:2], -1, -1)) for x in parts], -1)


def _may_saturate_gradients(mask: Tensor) -> bool:
    """float16's least number leaves the scores their digits, as kernels add in float32."""
    wide = mask.is_floating_point() and mask.dtype != torch.float16
    return torch.is_grad_enabled() and wide and mask.shape[-1] > 0


def _level_hidden_rows(
    query: Tensor, mask: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Lifts rows that hide every key by a large number, as their LSE would keep too few digits for
    the backward pass. Where that number swallows the scores, the keys still weigh alike."""
    largest = mask.detach().amax(-1, keepdim=True).nan_to_num(neginf=0)
    precision = torch.finfo(torch.promote_types(query.dtype, torch.float32)).eps
    swallowed = largest < -_USUAL_SCORE / precision
    bias = None if bias is None else torch.where(swallowed, 0, bias)
    lifted = mask - torch.where(largest < -_LEAST_TO_HIDE, largest, 0)
    return torch.where(swallowed, 0, query), lifted, bias


def _hides_whole_tiles(mask: Tensor) -> bool:
    """Whether an additive mask may be worth restating as booleans, by which kernels skip work."""
    shared = mask.is_floating_point() and mask.ndim == 4 and mask.shape[1] == 1
    return shared and mask.shape[2] >= _LEAST_TO_SKIP and mask.shape[3] >= _LEAST_TO_SKIP


def _keys_with_weight(mask: Tensor) -> Tensor:
    """Eager hides by a finite number, so a row that hides every key weighs them all."""
    return ~(mask < mask.amax(-1, keepdim=True) + torch.finfo(mask.dtype).min / 2)


def _overrides_causality(config: object) -> bool:
    """With these options a model's masks and its layers' `is_causal` flags can disagree."""
    settings = getattr(config, "__dict__", {})
    return settings.get("is_causal") is not None or bool(
        settings.get("use_bidirectional_attention")
    )


def _refusal(name: str, reason: str) -> NotImplementedError:
    return NotImplementedError(
        f'{name} {reason}, so it cannot run with attn_implementation="{NAME}"'
    )


# These two read source and run probes, which the compiler must not trace.
@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _habits(kind: type) -> tuple[Any, ...]:
    return tuple(habits(kind))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _judge(*facts: Any) -> tuple[str, bool]:
    return judge(*facts)
