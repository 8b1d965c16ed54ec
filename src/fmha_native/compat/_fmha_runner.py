"""Runs attention or its backward pass on the kernel that a configuration resolves to."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import fmha_native as fm
from fmha_native.compat import _fmha_options as flags
from fmha_native.compat import _resolve
from fmha_native.compat._fmha_config import FmhaKernelConfig, FmhaProblem
from fmha_native.compat._resolve import Array

_BACKWARD_WORK = 2.5  # five products, to the forward pass's two


@dataclass
class FmhaResult:
    success: bool
    output: Any = None  # an array, or from `run_bwd` the tuple (dQ, dK, dV)
    time_ms: float = 0.0
    tflops: float = 0.0
    error: str = ""
    kernel: fm.Kernel | None = None
    exact: bool = False
    lse: Array | None = None
    dbias: Array | None = None


class FmhaRunner:
    """Made by `setup_fmha_dispatcher`. `kernel` is what its configuration resolved to."""

    kernel_count = 1

    def __init__(self, config: FmhaKernelConfig) -> None:
        self._data_type = config.data_type
        self._defaults = {"is_v_rowmajor": config.vlayout not in ("c", "col", "col_major")}
        self._device = _resolve.device_for(config.gfx_arch)
        self._wish = _resolve.Wish(
            (config.tile_m0, config.tile_n0, config.tile_k0), config.pipeline
        )
        typical = FmhaProblem(1, 1, 1, 256, 256, config.hdim_q, config.hdim_v)
        options = flags.config_options(config, typical) | {"device": self._device}
        dtype = _resolve.dtype_for(config.data_type)
        shapes = (typical.q_shape(), typical.k_shape(), typical.v_shape())
        arrays = [np.zeros(shape, dtype) for shape in shapes]
        function: Any = fm.attention
        if flags.is_backward(config.family):
            out = np.zeros(typical.o_shape(), dtype)
            lse = np.zeros(out.shape[:3], np.float32)
            function, arrays = fm.attention_backward, [out, *arrays, out, lse]
        self.kernel = self._wish.nearest(function.explain(*arrays, **options))
        self.exact = self._wish.is_met_by(self.kernel)

    @classmethod
    def from_prebuilt(cls, arch: str | None = None) -> FmhaRunner:
        return cls(FmhaKernelConfig(gfx_arch=arch or _resolve.detect_gpu_arch()))

    @classmethod
    def from_library(cls, path: str | os.PathLike[str], arch: str | None = None) -> FmhaRunner:
        """`path` is a setup result's `library_path`, which here is its kernel's name."""
        for kernel in fm.kernels():
            if kernel == os.fspath(path) and kernel.op in ("attention", "attention_backward"):
                break
        else:
            raise ValueError(f"path is {os.fspath(path)!r}; expected a setup result's library_path")
        if reason := kernel.unavailable:
            raise fm.DeviceError(f"kernel '{kernel}' cannot run here: {reason}")
        config = FmhaKernelConfig(
            family="fwd" if kernel.op == "attention" else "bwd_dq_dk_dv",
            data_type=kernel.dtype.name,
            hdim_q=min(kernel.head_dim, 128),
            hdim_v=min(kernel.head_dim_v, 128),
            gfx_arch=arch or ("cpu" if kernel.platform == "cpu" else _resolve.detect_gpu_arch()),
            pipeline=kernel.pipeline,
        )
        config.tile_m0, config.tile_n0, config.tile_k0 = kernel.tile
        runner = cls(config)
        if kernel not in fm.kernels(runner._device):
            raise fm.DeviceError(f"kernel '{kernel}' does not run on arch '{config.gfx_arch}'")
        runner.kernel, runner.exact = kernel, True
        return runner

    @property
    def library_path(self) -> str:
        return self.kernel.name

    def run(
        self,
        Q: ArrayLike,
        K: ArrayLike,
        V: ArrayLike,
        prob: FmhaProblem,
        mask_type: int | str = 0,
        bias_type: int | str = 0,
        has_lse: int = 0,
        has_dropout: int = 0,
        has_logits: int = 0,
        has_sink: int = 0,
        has_skip: int = 0,
        api_family: str = "fwd",
        data_type: str | None = None,
        **kwargs: Any,
    ) -> FmhaResult:
        """A call that the runner's kernel declines goes to the nearest that won't."""
        try:
            if flags.is_backward(api_family):
                raise ValueError(
                    f"api_family is '{api_family}'; for the backward pass call run_bwd"
                )
            given = (Q, K, V), prob, data_type, mask_type, bias_type, has_sink, has_dropout, kwargs
            arrays, options = self._read(*given)
            options["return_lse"] = bool(has_lse)
            returned, result = self._launch(fm.attention, arrays, options, prob.num_ops)
        except _resolve.FAILURES as error:
            return FmhaResult(success=False, error=str(error))
        output, result.lse = returned if has_lse else (returned, None)
        result.output = _resolve.as_output(output)
        return result

    def run_bwd(
        self,
        Q: ArrayLike,
        K: ArrayLike,
        V: ArrayLike,
        out: ArrayLike,
        LSE: ArrayLike,
        dO: ArrayLike,
        prob: FmhaProblem,
        data_type: str | None = None,
        mask_type: int | str = 0,
        bias_type: int | str = 0,
        has_dropout: int = False,
        has_dbias: int = False,
        is_deterministic: int = False,
        is_group_mode: int = False,
        is_store_randval: int = False,
        tile_n0: int = 128,
        has_sink: int = False,
        **kwargs: Any,
    ) -> FmhaResult:
        """The gradients of a call of `run` with the same flags and keywords."""
        try:
            given = (Q, K, V), prob, data_type, mask_type, bias_type, has_sink, has_dropout, kwargs
            qkv, options = self._read(*given)
            options |= flags.backward_options(has_dbias, is_deterministic)
            *forward, dout = flags.forward_results(out, LSE, dO, prob, qkv[0].dtype)
            arrays, work = [dout, *qkv, *forward], round(_BACKWARD_WORK * prob.num_ops)
            gradients, result = self._launch(fm.attention_backward, arrays, options, work)
        except _resolve.FAILURES as error:
            return FmhaResult(success=False, error=str(error))
        result.output = tuple(map(_resolve.as_output, gradients[:3]))
        result.dbias = _resolve.as_output(gradients.bias) if has_dbias else None
        return result

    def cleanup(self) -> None:
        """A runner holds no resource, and stays usable."""

    def _read(
        self,
        qkv: tuple[ArrayLike, ArrayLike, ArrayLike],
        problem: FmhaProblem,
        data_type: str | None,
        mask_type: int | str,
        bias_type: int | str,
        has_sink: int,
        has_dropout: int,
        keywords: dict[str, Any],
    ) -> tuple[list[Array], dict[str, Any]]:
        """The arrays and options that both passes take."""
        dtype = _resolve.dtype_for(data_type or self._data_type)
        window = keywords.get("window_left", -1), keywords.get("window_right", -1)
        options = flags.mask_options(mask_type, *window)
        options |= flags.score_options(problem, bias_type, has_sink, has_dropout, keywords)
        return flags.operands(qkv, problem, dtype, self._defaults | keywords), options

    def _launch(
        self, function: Any, arrays: list[Array], options: dict[str, Any], operations: int
    ) -> tuple[Any, FmhaResult]:
        """What the function returns, and a result that lacks only the arrays."""

        def on(kernel: fm.Kernel) -> tuple[Any, FmhaResult]:
            returned, time_ms = _resolve.timed_ms(function, kernel, self._device, arrays, options)
            tflops, exact = _resolve.tflops(operations, time_ms), self._wish.is_met_by(kernel)
            return returned, FmhaResult(True, None, time_ms, tflops, kernel=kernel, exact=exact)

        if self.kernel.op == function.__name__:
            with suppress(fm.UnsupportedError):
                return on(self.kernel)
        return on(self._wish.nearest(function.explain(*arrays, **options, device=self._device)))
