"""The transformers adapter. A model gives what "eager" gives, or is refused by name."""

from __future__ import annotations

import functools
from typing import Any

from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from .attention import attention
from .batching import admit_our_name
from .masks import make_mask
from .models import fixed_attention_table
from .naming import NAME, refusal


def register() -> None:
    AttentionInterface.register(NAME, attention)
    # Without a mask function, transformers passes no mask and padding would be attended to.
    AttentionMaskInterface.register(NAME, make_mask)
    _check_models_when_built()
    admit_our_name()


@functools.cache
def _check_models_when_built() -> None:
    """Some models index a table of classes by our name, and die of a bare KeyError."""
    choose = PreTrainedModel.get_correct_attn_implementation

    @functools.wraps(choose)
    def checked(self: Any, requested_attention: Any, is_init_check: bool = False) -> Any:
        if requested_attention == NAME and is_init_check:  # noqa: SIM102
            if reason := fixed_attention_table(self):
                raise refusal(type(self).__name__, reason)
        return choose(self, requested_attention, is_init_check)

    PreTrainedModel.get_correct_attn_implementation = checked  # type: ignore[method-assign]
