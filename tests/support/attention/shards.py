"""Cuts a call's keys into shards, whose results merge into the whole's."""

from itertools import pairwise

import numpy as np


def positions_of(call, name, index):
    """Part of q, k or v, and of its scales if those are an array."""
    part, scales = {name: call[name][index]}, call.get(f"{name}_scale")
    if isinstance(scales, np.ndarray):
        part[f"{name}_scale"] = np.broadcast_to(scales, (*call[name].shape[:-1], 1))[index]
    return part


def with_plain_mask(call):
    """With the mask that its blocks stand for, of a "bhsd" batch."""
    if "mask_block" not in call:
        return call
    mask = call["mask"][(None,) * (4 - call["mask"].ndim)]
    for axis, name, size in zip((2, 3), "qk", call["mask_block"], strict=True):
        if mask.shape[axis] != 1:
            mask = mask.take(np.arange(call[name].shape[2]) // size, axis)
    return {name: x for name, x in call.items() if name != "mask_block"} | {"mask": mask}


def key_shards(call, diagonal, cuts):
    """The calls for a dense "bhsd" batch whose first row stands at `diagonal`."""
    call, scores = with_plain_mask(call), (*call["q"].shape[:3], call["k"].shape[2])
    shards = []
    for start, stop in pairwise((0, *cuts, scores[3])):
        shard = call | {"q_offset": diagonal - start, "align": "bottom_right"}
        for name in "kv":
            shard |= positions_of(call, name, np.s_[:, :, start:stop])
        if "key_ranges" in call:
            shard["key_ranges"] = call["key_ranges"].astype(np.int64) - start
        for name in call.keys() & {"mask", "bias"}:
            shard[name] = np.broadcast_to(call[name], scores)[..., start:stop]
        if shards:
            shard.pop("sinks", None)  # A sink joins the denominator once.
        shards.append(shard)
    return shards
