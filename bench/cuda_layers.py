"""A layer of the zoo as torch tensors on the GPU, beside torch's back ends."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from cuda_timing import race_on_gpu
from layers import PlacedLayer, Run
from torch.nn.attention import SDPBackend, sdpa_kernel
from zoo import Layer

BACKENDS = {
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "FA2": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


class CudaLayer(PlacedLayer):
    device = "cuda"
    most_flops, most_elements = 1e11, 1 << 27

    def __init__(self, layer: Layer) -> None:
        torch.manual_seed(0)
        super().__init__(layer)

    def normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, device="cuda", dtype=getattr(torch, self.layer.dtype))

    def place(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).cuda()

    def assert_agrees(self, name: str, theirs: torch.Tensor, ours: torch.Tensor) -> None:
        error = (theirs.float() - ours.float()).norm() / ours.float().norm()
        assert error < 0.02, f"{name} is off by {error:.1%} on {self.layer}"

    def race(
        self, kernels: Mapping[str, Run], peers: Mapping[str, Run], rounds: int
    ) -> dict[str, float]:
        return race_on_gpu({**kernels, **peers}, rounds)

    def peers(self, out: torch.Tensor) -> dict[str, Run]:
        if self.layer.extra == "softcap":
            return {}
        q, k, v = self.arrays
        # What torch cannot take as it is, is prepared outside the timing.
        repeated = [x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v)]
        options = {"attn_mask": self._torch_mask(), "is_causal": self.layer.causal}
        peers = {}
        for name, backend in BACKENDS.items():
            for keys, values in ((k, v), repeated):
                run = partial(_attend_on, backend, q, keys, values, **options)
                if (theirs := _unless_refused(run)) is not None:
                    self.assert_agrees(name, theirs, out)
                    peers[name] = run
                    break
        if not peers:
            peers["math"] = partial(_attend_on, SDPBackend.MATH, q, k, v, **self._math_options())
            self.assert_agrees("math", peers["math"](), out)
        return peers

    def _torch_mask(self) -> torch.Tensor | None:
        bias = self.bias_for_peers()
        return self.options.get("mask") if bias is None else bias.to(self.arrays[0])

    def _math_options(self) -> dict[str, Any]:
        mask = self._torch_mask()
        if mask is None or not self.layer.causal:
            return {"attn_mask": mask, "is_causal": self.layer.causal}
        return {"attn_mask": mask + torch.full_like(mask, -torch.inf).triu(1)}


def _attend_on(
    backend: SDPBackend, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **options: Any
) -> torch.Tensor:
    with sdpa_kernel(backend):
        attend = torch.nn.functional.scaled_dot_product_attention
        return attend(q, k, v, enable_gqa=q.shape[1] != k.shape[1], **options)


def _unless_refused(run: Run) -> torch.Tensor | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch gives its reasons as warnings
        try:
            return run()
        except RuntimeError:
            return None
