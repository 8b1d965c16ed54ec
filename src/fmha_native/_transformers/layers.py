"""Whether a layer's call can be served, and whether it is causal."""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from .models import habits
from .probe import eager_causality

# What models hand down to every layer, and means nothing to attention.
_BYSTANDERS = frozenset(
    {"use_cache", "return_dict", "output_hidden_states", "output_router_logits", "deterministic"}
    | {"position_ids", "cache_position", "seq_idx", "layer_idx", "num_items_in_batch", "labels"}
    | {"logits_to_keep", "max_length_q", "max_length_k"}
)
# What we apply, though eager does not.
_DOCUMENTS = frozenset({"cu_seq_lens_q", "cu_seq_lens_k"})
# The mask in other words, for kernels that take none.
_RESTATED = frozenset({"sliding_window"})


class _Call(NamedTuple):
    """All that the verdict depends on, so that it is reached once."""

    other_options: tuple[str, ...]
    is_causal: bool | None
    overrides_causality: bool
    masked: bool
    grouped: bool
    score_options: tuple[str, ...]


@functools.cache
def judge(layer: type, config: type, *facts: Any) -> tuple[str, bool]:
    """The reason to refuse, if there is one, and whether to hide later keys."""
    model, eager, call = habits(config), _eager_function(layer), _Call(*facts)
    for name in call.other_options:
        if name == "indices" and model.masks_its_indices:
            continue
        if not _changes_nothing(name, layer, eager, call.masked):
            return f"passes {name}=, which we cannot apply", False

    flagged = model.sdpa_form if call.is_causal is None else call.is_causal
    if eager is None:
        return "", flagged and not call.masked
    restored = flagged and model.causal_flags and not (call.masked or call.overrides_causality)
    causal = eager_causality(
        eager, flagged, call.masked or restored, call.grouped, call.score_options
    )
    if causal is None:
        return f"does something in {eager.__name__} that we cannot reproduce", False
    return "", causal or restored


def _changes_nothing(option: str, layer: type, eager: FunctionType | None, masked: bool) -> bool:
    if eager is None:
        return option in _BYSTANDERS | _DOCUMENTS or (option in _RESTATED and masked)
    if option in _words(eager.__code__):
        return False
    if option in _BYSTANDERS | _DOCUMENTS | _RESTATED:
        return True
    # What is left is harmless only if it is the caller's, passed blindly down for eager to drop.
    chosen = any(option in _constants(method.__code__) for method in _callers(layer))
    return not chosen and inspect.getfullargspec(eager).varkw not in _words(eager.__code__)


def _eager_function(layer: type) -> FunctionType | None:
    """The function that the layer falls back on when the implementation is "eager"."""
    for method in _callers(layer):
        for name in method.__code__.co_names:
            function = method.__globals__.get(name)
            if isinstance(function, FunctionType):
                code = inspect.unwrap(function).__code__
                named = "eager" in name and "mask" not in name
                local = function.__module__ == method.__module__
                if code.co_argcount >= 5 and (named or (local and code.co_varnames[0] == "module")):
                    return inspect.unwrap(function)  # type: ignore[no-any-return]
    return None


def _callers(layer: type) -> Iterator[FunctionType]:
    """The layer's methods that look up an attention function."""
    for base in layer.__mro__:
        for member in vars(base).values():
            if isinstance(member, FunctionType):
                method = inspect.unwrap(member)
                if "_attn_implementation" in method.__code__.co_names:
                    yield method


def _words(code: CodeType) -> set[object]:
    """The variables that the code reads, and the strings that it holds."""
    words = _constants(code) | set(code.co_cellvars)
    for step in dis.get_instructions(code):
        if "LOAD_FAST" in step.opname:
            words.update(step.argval if isinstance(step.argval, tuple) else [step.argval])
    return words


def _constants(code: CodeType) -> set[object]:
    """A call's keywords are among them, in a tuple."""
    return {x for each in code.co_consts for x in (each if isinstance(each, tuple) else [each])}
