"""Runs a model's eager function on a tiny problem, to see whether it is attention as we know it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from threading import Thread
from typing import Any

import numpy as np
import torch

from .. import reference

# The score options that can be probed, and so served, by the names that transformers gives them.
OUR_NAMES = {"scaling": "scale", "position_bias": "bias", "softcap": "softcap", "s_aux": "sinks"}

_HEADS, _LENGTH, _CHANNELS = 4, 6, 8
_SCALE, _SOFTCAP = 0.75, 3.0


class _StandInLayer:
    """Has what standard eager functions read. Any other attribute could change the result."""

    def __init__(self, **attributes: object) -> None:
        vars(self).update(attributes)

    def __getattr__(self, name: str) -> Any:
        # An AttributeError would let `getattr(module, name, None)` pass for harmless.
        raise LookupError(name)


def eager_causality(eager: Callable[..., Any], *call: Any) -> bool | None:
    """Whether the function hides later keys by itself; None if no call of ours equals it."""
    # A new thread is free of the caller's autocast, transforms, tracers and fake tensors.
    # An executor would refuse the work once the main thread has ended.
    answers: list[bool | None] = []
    thread = Thread(target=lambda: answers.append(_compare(eager, *call)))
    thread.start()
    thread.join()
    return answers[0]


def _compare(
    eager: Callable[..., Any],
    flagged: bool,
    masked: bool,
    grouped: bool,
    score_options: tuple[str, ...],
) -> bool | None:
    random = np.random.default_rng(0)

    def quarters(*shape: int) -> Any:
        """These are exact at any precision that torch's products may be set to."""
        return random.integers(-4, 5, shape) / 4

    groups = 2 if grouped else 1
    q = quarters(1, _HEADS, _LENGTH, _CHANNELS)
    k, v = quarters(2, 1, _HEADS // groups, _LENGTH, _CHANNELS)
    q[:, :, -1, 0], k[..., 0] = 64, 1  # one row of large scores shows any clamp
    mask, bias = quarters(2, 1, _HEADS, _LENGTH, _LENGTH)
    mask = mask[:, :1]
    samples = {"scale": _SCALE, "bias": bias, "softcap": _SOFTCAP, "sinks": quarters(_HEADS)}

    ours: dict[str, Any] = {}
    theirs: dict[str, Any] = {"scaling": None, "dropout": 0.0, "is_causal": flagged}
    for name in score_options:
        sample = ours[OUR_NAMES[name]] = samples[OUR_NAMES[name]]
        theirs[name] = torch.from_numpy(sample) if isinstance(sample, np.ndarray) else sample
    ours["bias"] = masked * mask + ours.get("bias", 0)
    layer = _StandInLayer(
        training=False,
        is_causal=flagged,
        head_dim=_CHANNELS,
        num_key_value_groups=groups,
        scaling=theirs["scaling"] or _CHANNELS**-0.5,
        sinks=theirs.get("s_aux"),
    )
    tensors: list[Any] = [*map(torch.from_numpy, (q.copy(), k.copy(), v.copy()))]
    tensors.append(torch.from_numpy(mask) if masked else None)
    try:
        out = eager(layer, *tensors, **_accepted(eager, theirs))[0]
        out = out.transpose(1, 2).double().numpy()
    except Exception:
        return None
    for causal in False, True:
        expected = reference.attention(q, k, v, causal=causal, **ours)
        if out.shape == np.shape(expected) and np.allclose(out, expected, rtol=0, atol=1e-4):
            return causal
    return None


def _accepted(function: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    signature = inspect.getfullargspec(function)
    names = signature.args + signature.kwonlyargs
    return {name: x for name, x in options.items() if signature.varkw or name in names}
