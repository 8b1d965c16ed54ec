"""A KV cache in pages. Each layer's share of a step is one `fm.append` and one `fm.attention`."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from llama import Attend, Floats, Llama

import fmha_native as fm

DTYPES: dict[str, np.dtype[Any]] = {
    "float32": np.dtype(np.float32),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "int8": np.dtype(np.int8),
    "float8_e4m3fn": np.dtype(ml_dtypes.float8_e4m3fn),
    "float8_e5m2": np.dtype(ml_dtypes.float8_e5m2),
}


@dataclass
class Chunk:
    """What one sequence adds in a step: a piece of its prompt, or the token it last chose."""

    tokens: list[int]
    start: int
    pages: list[int]


class PagedCache:
    """A page has the same number in every layer's pools, so one table serves them all."""

    def __init__(
        self, model: Llama, dtype: str, pages: int, page_size: int, device: str = "cpu"
    ) -> None:
        self.pages, self.page_size, self.device = pages, page_size, device
        self.free_pages = list(range(pages))
        self.dtype = DTYPES[dtype]
        self.is_scaled = self.dtype.itemsize == 1
        # A GPU's tensor cores want 16-bit queries.
        narrow = DTYPES["bfloat16"] if self.is_scaled else self.dtype
        self.query_dtype = DTYPES["float32"] if device == "cpu" else narrow

        def pool(channels: int, dtype: np.dtype[Any]) -> Any:
            shape = pages, page_size, model.kv_heads, channels
            return fm.to_device(np.zeros(shape, dtype), device)

        layers = range(model.layers)
        self.keys = [pool(model.head_dim, self.dtype) for _ in layers]
        self.values = [pool(model.head_dim, self.dtype) for _ in layers]
        scale_names = ["k_scale", "v_scale"] if self.is_scaled else []
        self.scales = [{name: pool(1, DTYPES["float32"]) for name in scale_names} for _ in layers]
        cos, sin = model.rotary_tables()
        self.rotary = fm.to_device(cos, device), fm.to_device(sin, device)

    def pages_for(self, tokens: int) -> int:
        return -(-tokens // self.page_size)

    def allocate(self, tokens: int) -> list[int]:
        return [self.free_pages.pop() for _ in range(self.pages_for(tokens))]

    def release(self, pages: list[int]) -> None:
        # Nothing past a sequence's length is used, so a page needs no clearing.
        self.free_pages += pages

    def attention_for(self, chunks: list[Chunk]) -> Attend:
        """One step's attention, over the chunks' tokens laid end to end."""
        counts = [len(chunk.tokens) for chunk in chunks]
        starts = np.cumsum([0, *counts], dtype=np.int32)
        before = np.array([chunk.start for chunk in chunks], np.int32)
        after = before + np.diff(starts)
        table = np.full((len(chunks), max(len(chunk.pages) for chunk in chunks)), -1, np.int32)
        for row, chunk in zip(table, chunks, strict=True):
            row[: len(chunk.pages)] = chunk.pages
        paged: dict[str, Any] = {"page_table": table, "layout": "bshd", "device": self.device}

        def attend(layer: int, q: Floats, k: Floats, v: Floats) -> Floats:
            keys, values, options = self.keys[layer], self.values[layer], paged | self.scales[layer]
            rotated = fm.append(
                keys,
                values,
                k,
                v,
                q=q,
                at=before,
                seqstart=starts,
                rotary=self.rotary,
                write_scales=self.is_scaled,
                **options,
            ).astype(self.query_dtype, copy=False)
            out = fm.attention(
                rotated, keys, values, seqstart_q=starts, kv_eff_lens=after, causal=True, **options
            )
            return np.asarray(out, np.float32)

        return attend
