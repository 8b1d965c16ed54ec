"""Small configurations of any model type, and variants that change how it attends."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

from transformers import CONFIG_MAPPING

from .special_cases import ARGUMENTS, SETTINGS

Settings = dict[str, Any]

VOCABULARY = 300
WINDOW = 8
_WIDTH, _HEADS = 64, 4
_DEPTH = re.compile(r"(\w+_)?(num_\w*layers|n_layers?|(en|de)coder_layers|depth)|layers")
_KINDS = {
    "kv heads": r"\w*(key_value_heads|kv_heads|head_kv|query_groups)",
    "heads": r"(?!mamba|linear|index)(\w*(attention|num|n)_heads?|heads)",
    "head size": r"(?!mamba|linear|qk_|v_|swa_|index)"
    r"\w*(head_dim|d_kv|dim_head|kv_channels|rotary_dim)",
    "inner": r"\w*(intermediate_size(_mlp)?|ffn_dim|mlp_dim|d_ff"
    r"|ffn_hidden_size|feedforward|_rank)",
    "width": r"(\w*(hidden_(size|dim)|d_model|embed_dim|embedding_(size|dim)|projection_dim"
    r"|output_dim|emb_dim|codebook_dim|adapter_in(put_size|_dim))|n_embd|dim|width)",
    "experts": r"(moe_)?(num|n)_(local_|routed_)?experts",
    "chosen": r"num_experts_per_tok(en)?|moe_(top)?k|top_k_experts|experts_per_token",
    "queries": r"num_queries",
    "groups": r"n_group|topk_group|num_expert_groups?",
    "window": r"\w*sliding_window(_size)?|attention_(chunk|window)_size|local_attention"
    r"|index_topk|local_radius",
}
_FEW = {"inner": _WIDTH, "experts": 4, "chosen": 2, "groups": 1, "queries": 6, "window": WINDOW}
_NARROW = {"heads": _HEADS, "head size": _WIDTH // _HEADS, "width": _WIDTH}
# Sizes of the layers that are not attention, to suit that width.
_OTHER_SIZES = {
    r"mamba_n(um)?_heads|n_mamba_heads": 8,
    r"mamba_(d_head|head_?dim|d_state|chunk_size)|(ssm_)?state_size|linear_\w*head_dim": 16,
    r"mamba_d_ssm": 2 * _WIDTH,
    r"(mamba_)?n_groups|upsample_groups": 1,
    r"linear_num_\w*heads|num_filters|index_kpool": 4,
    r"(base|latent)_channels|upsample_initial_channel": 64,
    r"keep_window_size|compress_rate\w*": WINDOW,
}
# What some configurations leave for the user to say.
_REQUIRED: Settings = {
    "num_experts_per_tok": 2,
    "prediction_length": 6,
    "context_length": 16,
    "vocab_size": VOCABULARY,
    "vocabulary_map": {"<image>": 99, "<|extra_200|>": 98},
}
_SWITCH = re.compile(
    r"causal|^is_decoder|direction|sliding|alibi|sink|relative_(att|pos)|scale_attn|upcast_attn"
    r"|add_cross|attention_k_eq|new_decoder|multi_query|(self|gated)_attn|channel_attention"
    r"|spatial_attention|temperature_tuning|linear_attention"
)
_CHOICES: dict[str, list[object]] = {
    "sliding_window": [WINDOW],
    "attn_logit_softcapping": [None, 0.5],
    "softcap": [None, 0.5],
    "use_bidirectional_attention": [True, "all", "vision"],
    "position_embeddings_type": ["relative", "rotary", "relative_key"],
    "attention_type": ["original_full", "full"],
    "encoder_attention_type": ["transient-global"],
}


def small_settings(config_class: Any) -> Iterator[Settings]:
    """The smallest come first. Later ones leave more alone, for models whose sizes interlock."""
    defaults = config_class(**deepcopy(ARGUMENTS.get(config_class.model_type, {}))).to_dict()
    for divisor, shallow in (0, True), (0, False), (4, True), (1, True), (4, False):
        settings = deepcopy(defaults)
        for part in _parts(settings):
            _replace_timm(part)
            _shrink_images(part)
            _shrink_vocabulary(part)
            _shrink_sizes(part, divisor)
            if shallow:
                _shrink_depth(part)
        for part in _parts(settings):
            _merge(part, deepcopy(SETTINGS.get(part.get("model_type", ""), {})))
        yield settings


def variants(settings: Settings) -> Iterator[tuple[str, Settings]]:
    """Each option that bears on attention at another value, in all the parts that have it."""
    changes = {}
    for part in _parts(settings):
        for name, value in part.items():
            flipped = [not value] if isinstance(value, bool) and _SWITCH.search(name) else []
            for other in _CHOICES.get(name, flipped):
                if other != value:
                    changes[f"{name}={other}"] = name, other
    for label, (name, other) in changes.items():
        changed = deepcopy(settings)
        for part in _parts(changed):
            if name in part:
                part[name] = other
                if name == "use_sliding_window":
                    part.update(sliding_window=WINDOW, max_window_layers=1, layer_types=None)
        yield label, changed
    # Any configuration may carry this one, to make an encoder of a decoder.
    changed = deepcopy(settings)
    for part in _parts(changed):
        part["is_causal"] = False
    yield "is_causal=False", changed


def _parts(settings: Settings) -> Iterator[Settings]:
    yield settings
    for name, value in list(settings.items()):
        if isinstance(value, dict) and ("model_type" in value or name.endswith("config")):
            if name == "per_layer_config":
                yield from value.values()
            else:
                yield from _parts(value)


def _merge(settings: Settings, changes: Settings) -> None:
    for name, value in changes.items():
        if isinstance(value, dict) and isinstance(settings.get(name), dict):
            _merge(settings[name], value)
        else:
            settings[name] = value


def _integers(part: Settings) -> dict[str, int]:
    return {str(name): value for name, value in part.items() if type(value) is int}


def _replace_timm(part: Settings) -> None:
    """timm's backbones make no call of ours, and need torchvision."""
    if (part.get("vision_config") or {}).get("model_type") == "timm_wrapper":
        part["vision_config"] = CONFIG_MAPPING["clip_vision_model"]().to_dict()
    if (backbone := part.get("backbone_config") or {}).get("model_type") == "timm_backbone":
        stages = {"depths": [1] * 4, "hidden_sizes": [16] * 4, "embedding_size": 64}
        indices = backbone.get("out_indices")
        part["backbone_config"] = {"model_type": "resnet", "out_indices": indices, **stages}


def _shrink_images(part: Settings) -> None:
    """To a few patches, unless stages halve them."""
    side, patch = part.get("image_size"), part.get("patch_size", 32)
    if type(side) is int and type(patch) is int and patch > 4 and "depths" not in part:
        part["image_size"] = min(side, 4 * patch)
        if "image_embedding_size" in part:
            part["image_embedding_size"] = 4


def _shrink_vocabulary(part: Settings) -> None:
    for name, value in _integers(part).items():
        if ("vocab_size" in name or name == "codebook_size") and value > 4096:
            part[name] = VOCABULARY
        elif re.search(r"token_(id|index|offset)$", name) and value >= VOCABULARY:
            part[name] = 100 + value % 199  # above the ordinary tokens, and still distinct


def _shrink_sizes(part: Settings, divisor: int) -> None:
    """A divisor of 0 gives every part one width; any other keeps the size of a head."""
    kinds = {
        name: kind
        for name in _integers(part)
        for kind, pattern in reversed(_KINDS.items())
        if re.fullmatch(pattern, name)
    }
    heads = max((part[name] for name, kind in kinds.items() if kind == "heads"), default=1)
    for name, kind in kinds.items():
        value = part[name]
        if value <= 0 or (kind == "head size" and "qk_rope_head_dim" in part):
            continue
        if kind in _FEW:
            part[name] = min(value, _FEW[kind])
        elif divisor == 0 and kind == "kv heads":
            part[name] = _HEADS if value == heads else min(value, _HEADS // 2)
        elif divisor == 0:
            part[name] = _NARROW[kind]
        elif kind == "kv heads" and value != heads:
            part[name] = 1
        elif kind != "head size" and value % divisor == 0:
            part[name] = value // divisor
    part.update({name: x for name, x in _REQUIRED.items() if part.get(name, 0) is None})
    if divisor == 0:
        _fit_the_rest_to_one_width(part)


def _fit_the_rest_to_one_width(part: Settings) -> None:
    for name in _integers(part):
        for pattern, size in _OTHER_SIZES.items():
            if re.fullmatch(pattern, name):
                part[name] = size
    unset = {"head_dim": _WIDTH // _HEADS, "num_key_value_heads": _HEADS}
    part.update({name: x for name, x in unset.items() if part.get(name, 0) is None})
    if (rope := part.get("rope_parameters")) and "rope_theta" in rope and _turns_three_ways(part):
        turned = _WIDTH // _HEADS * rope.get("partial_rotary_factor", 1)
        pairs = int(part.get("qk_rope_head_dim") or turned) // 2
        rope["mrope_section"] = [pairs // 3, pairs // 3, pairs - pairs // 3 * 2]
    if part.get("max_source_positions", 0) == 1500:
        part["max_source_positions"] = 100


def _turns_three_ways(part: Settings) -> bool:
    """Whether its rotary embedding shares a head's channels among time, height and width."""
    if part.get("model_type") not in CONFIG_MAPPING:
        return False
    folder = Path(inspect.getfile(CONFIG_MAPPING[part["model_type"]])).parent
    return any("mrope_section" in file.read_text() for file in folder.glob("modeling_*.py"))


def _shrink_depth(part: Settings) -> None:
    """Keeps one layer of each kind, and at least two."""
    if isinstance(part.get("depths"), list):
        part["depths"] = [min(depth, 2) for depth in part["depths"]]
    if "num_block_repeats" in part:
        part.update(width_coefficient=1.0, depth_coefficient=0.2, hidden_dim=1280)
    for name, depth in _integers(part).items():
        if not _DEPTH.fullmatch(name) or depth <= 2 or "depths" in part:
            continue
        if "shared" in name or "dense" in name:
            part[name] = 0 if "shared" in name else 1
            continue
        lists = {k: v for k, v in part.items() if isinstance(v, list) and len(v) == depth}
        overrides = {int(i): x for i, x in (part.get("per_layer_config") or {}).items()}
        rows = [repr([overrides.get(i), *(x[i] for x in lists.values())]) for i in range(depth)]
        kept = sorted({0, depth - 1, *sorted({rows.index(row) for row in rows})[:4]})
        part[name] = len(kept)
        if overrides:
            part["per_layer_config"] = {
                n: overrides[i] for n, i in enumerate(kept) if i in overrides
            }
        part.update({key: [values[i] for i in kept] for key, values in lists.items()})
    if "first_k_dense_replace" in part:
        part["first_k_dense_replace"] = 1
    if "out_indices" in part and "depths" not in part and "num_hidden_layers" in part:
        part.update(out_indices=None, out_features=None)
        part.pop("stage_names", None)
