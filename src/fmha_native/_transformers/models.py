"""What a model expects of its masks, read from the module that defines it."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from types import ModuleType
from typing import Any, NamedTuple

_SHIPPED = "transformers.models."
_MAY_EMPTY_A_ROW = re.compile(r"causal_mask|window_mask|and_mask_function")
# Layers that carry what stands at a padded position over to real ones, outside attention.
_MIXES_POSITIONS = re.compile(r"nn\.Conv1d|conv1d\(|avg_pool1d")
# These differ between "sdpa" and eager, and their source gives no general sign of it.
_UNLIKE_SDPA = {
    "transformers.models.blt.modeling_blt",  # sums entropies over padding
    "transformers.models.diffusion_gemma.modeling_diffusion_gemma",  # real rows may see no key
    "transformers.models.evolla.modeling_evolla",  # `is_decoder` sets flags, but not masks
}
_CAUSAL_ONLY_IF_PADDED = re.compile(r"if attention_mask is not None:\s+\w+ = create_\w*causal_mask")
_TESTS_FOR_SDPA = re.compile(r'_attn_implementation (==|!=|in|not in) [^:]*"sdpa"')
_FROM_CACHE_TO_US = re.compile(
    r"(\w+), (\w+) = cache\.update\(\s*\1,\s*\2,(?:(?!\b(?:\1|\2)\b).)*?"
    r"attention_interface\(\s*self,\s*\w+,\s*\1,\s*\2,",
    re.DOTALL,
)


class Habits(NamedTuple):
    name: str
    # Why no mask of ours will do, if none will.
    refusal: str = ""
    # It declares "sdpa" support.
    sdpa_form: bool = False
    # Its layers' `is_causal` flags can stand in for a causal mask.
    causal_flags: bool = False
    # It reads booleans rightly, and never uses a row that sees no key. Others get eager's floats.
    boolean_masks: bool = False
    # It applies the `indices` of sparse attention to the mask, whatever the implementation.
    masks_its_indices: bool = False


@functools.cache
def habits(kind: type) -> Habits:
    """`kind` is the class of a configuration or of a layer."""
    if (module := _defining_module(kind)) is None:
        return Habits(kind.__module__)
    name = module.__name__
    sdpa_form = all(model._supports_sdpa for model in _models(module))
    source = _source(module)
    if ".modeling_" in name and not hasattr(module, "ALL_ATTENTION_FUNCTIONS"):
        return Habits(name, "does not use transformers' attention interface")
    if name.startswith(_SHIPPED) and _inverts_additive_masks(kind, source):
        return Habits(name, 'takes every mask for booleans, which only "sdpa" is sure to give')
    # A model that asks for "sdpa" by name takes us for "eager".
    like_sdpa = sdpa_form and not _TESTS_FOR_SDPA.search(source)
    like_sdpa = like_sdpa and name not in _UNLIKE_SDPA
    if not name.startswith(_SHIPPED):
        parents = [habits(base) for base in kind.__mro__ if base.__module__.startswith(_SHIPPED)]
        # A composite model may hand its mask to layers whose flags we do not trust.
        whole = not getattr(kind, "sub_configs", None)
        return Habits(
            name,
            sdpa_form=sdpa_form,
            causal_flags=sdpa_form and whole and all(x.causal_flags for x in parents),
            boolean_masks=like_sdpa and all(x.boolean_masks for x in parents),
            masks_its_indices=any(x.masks_its_indices for x in parents),
        )
    return Habits(
        name,
        sdpa_form=sdpa_form,
        causal_flags=like_sdpa and _flags_agree_with_masks(source),
        boolean_masks=like_sdpa and _discards_empty_rows(source),
        masks_its_indices=bool(source) and not _TESTS_FOR_SDPA.search(source),
    )


def attends_to_what_it_caches(config: type) -> bool:
    """Whether each layer passes on its cache's keys and values untouched, so that we may be the
    ones to write them."""
    module = _defining_module(config)
    source = _source(module) if module else ""
    return len(_FROM_CACHE_TO_US.findall(source)) == source.count("cache.update(") > 0


def fixed_attention_table(model: Any) -> str:
    """Why the model cannot even be built under our name, or nothing if it can."""
    module = _defining_module(type(model))
    if module is None or not module.__name__.startswith(_SHIPPED):
        return ""
    # A table that only the model's parts consult is met when those are built.
    for kind in _constructed_by(type(model), module):
        for name in _names_in_constructor(kind):
            table = getattr(module, name, None)
            if isinstance(table, dict) and "eager" in table and "fmha_native" not in table:
                return f"takes the attention of {kind.__name__} from the fixed table {name}"
    return ""


def _constructed_by(model: type, module: ModuleType) -> list[type]:
    kinds = [base for base in model.__mro__ if base.__module__ == module.__name__]
    for kind in kinds:
        for name in _names_in_constructor(kind):
            part = getattr(module, name, None)
            if isinstance(part, type) and part not in kinds and not _is_model(part):
                kinds.append(part)
    return kinds


def _names_in_constructor(kind: type) -> list[str]:
    code = getattr(inspect.unwrap(vars(kind).get("__init__", len)), "__code__", None)
    codes = [code] if code else []
    for each in codes:
        codes += [inner for inner in each.co_consts if inspect.iscode(inner)]
    return [name for each in codes for name in each.co_names]


def _inverts_additive_masks(config: type, source: str) -> bool:
    """Under eager such a layer sees just the wrong keys. To match that would help nobody."""
    layers = [text for text in source.split("\nclass ") if "attention_mask.logical_not()" in text]
    return any(f"config: {base.__name__}" in text for text in layers for base in config.__mro__)


def _flags_agree_with_masks(source: str) -> bool:
    """Eager ignores the flags, so nothing keeps them true. This looks for signs that they lie."""
    flags = set(re.findall(r"\bis_causal ?= ?([\w.]+)", source)) - {"self.is_causal"}
    layers = [text for text in source.split("\nclass ")[1:] if "ALL_ATTENTION_FUNCTIONS" in text]
    causal_layers_get_masks = (
        flags - {"False"}
        and re.search(r"\bcreate_\w*causal_mask\b", source)
        and not _CAUSAL_ONLY_IF_PADDED.search(source)
    )
    others_say_so = flags - {"True"} or "create_bidirectional" not in source
    return bool(causal_layers_get_masks and others_say_so and all("is_causal" in x for x in layers))


def _discards_empty_rows(source: str) -> bool:
    """Left padding under a causal mask sees no key: 0 with booleans, a mean of values in eager.

    A language model's results there reach no real position, but others may pool them.
    """
    unread = "GenerationMixin" in source or "causal_mask" not in source
    leaks = _MAY_EMPTY_A_ROW.search(source) and _MIXES_POSITIONS.search(source)
    return bool(source) and unread and not leaks


def _defining_module(kind: type) -> ModuleType | None:
    for base in kind.__mro__:
        if base.__module__.startswith("transformers.") and not base.__module__.startswith(_SHIPPED):
            break
        module = sys.modules.get(base.__module__.replace(".configuration_", ".modeling_"))
        if module is not None and _models(module):
            return module
    return None


def _models(module: ModuleType) -> list[Any]:
    members = list(vars(module).values())
    return [x for x in members if _is_model(x) and x.__module__ == module.__name__]


def _is_model(member: object) -> bool:
    return isinstance(member, type) and hasattr(member, "_supports_sdpa")


def _source(module: ModuleType) -> str:
    try:
        return inspect.getsource(module)
    except (OSError, TypeError):
        return ""
