"""The dispatcher's GEMM registry and runner, on `matmul`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike

import fmha_native as fm
from fmha_native.compat import _resolve
from fmha_native.compat._gemm_config import KernelConfig
from fmha_native.compat._resolve import Array

_OK, _ERROR, _NO_KERNEL = 0, -1, -2
_TYPICAL_SIZES = (256, 256, 256)


@dataclass
class GemmResult:
    output: Array | None
    time_ms: float
    status: int
    tflops: float
    kernel_name: str
    kernel: fm.Kernel | None = None
    exact: bool = False
    error: str = ""

    @property
    def success(self) -> bool:
        return self.status == _OK

    @property
    def C(self) -> Array | None:
        return self.output


@dataclass
class GemmSetupResult:
    success: bool
    dispatcher: Dispatcher | None = None
    lib: None = None
    registry: Registry | None = None
    codegen: None = None
    config: KernelConfig | None = None
    kernel_header: None = None
    error: str = ""
    corrections: list[str] = field(default_factory=list)
    kernel: fm.Kernel | None = None
    exact: bool = False


def _without_memory(rows: int, columns: int, dtype: np.dtype[Any]) -> Array:
    """A row-major matrix for choosing a kernel, which reads no element."""
    strides = (int(columns) * dtype.itemsize, dtype.itemsize)
    bits = np.empty(1, f"u{dtype.itemsize}")  # as_strided loses bfloat16
    return as_strided(bits, (rows, columns), strides, writeable=False).view(dtype)


class _Resolved:
    """A configuration's kernel for some sizes. Raises if there is none."""

    def __init__(self, config: KernelConfig, m: int, n: int, k: int) -> None:
        if config.variant not in ("standard", "preshuffle"):
            raise NotImplementedError(f"variant '{config.variant}' is not supported: only A @ B is")
        if min(m, n, k) < 1:
            raise ValueError(f"M, N and K are {m}, {n} and {k}; expected positive sizes")
        names = (config.dtype_a, config.dtype_b, config.dtype_c)
        self.dtypes = [_resolve.dtype_for(name) for name in names]
        # A kernel has one dtype, and float32 holds every mixture.
        self.common = self.dtypes[0] if len(set(self.dtypes)) == 1 else np.dtype(np.float32)
        self.device = _resolve.device_for(config.gfx_arch)
        wish = _resolve.Wish((config.tile_m, config.tile_n, config.tile_k), config.pipeline)
        a, b = _without_memory(m, k, self.common), _without_memory(k, n, self.common)
        self.kernel = wish.nearest(fm.matmul.explain(a, b, device=self.device))
        self.exact = wish.is_met_by(self.kernel)


class Registry:
    def __init__(self, lib: object = None, name: str = "default") -> None:
        self.name = name
        self._configs: list[KernelConfig] = []

    @property
    def kernel_count(self) -> int:
        return len(self._configs)

    def register_kernel(self, config: KernelConfig) -> bool:
        self._configs.append(config)
        return True

    def get_kernels(self) -> list[KernelConfig]:
        return list(self._configs)

    def clear(self) -> None:
        self._configs.clear()

    def bind_library(self, lib: object) -> None:
        """Every kernel is already registered, so there is nothing to bind."""

    def build(self, verbose: bool = False, max_workers: int | None = None) -> list[GemmSetupResult]:
        return setup_multiple_gemm_dispatchers(self._configs, self.name, verbose)


class Dispatcher:
    """Runs the registry's first configuration that has a kernel for the sizes."""

    def __init__(self, registry: Registry, lib: object = None) -> None:
        self.registry = registry

    def is_supported(self, M: int, N: int, K: int) -> bool:
        return self.select_kernel(M, N, K) is not None

    def select_kernel(self, M: int, N: int, K: int) -> str | None:
        try:
            return self._resolve(M, N, K).kernel.name
        except fm.UnsupportedError:
            return None

    def run(self, A: ArrayLike, B: ArrayLike, M: int, N: int, K: int) -> GemmResult:
        try:
            found = self._resolve(M, N, K)
            a = _resolve.as_operand("A", A, (M, K), found.dtypes[0])
            b = _resolve.as_operand("B", B, (K, N), found.dtypes[1])
            arrays = [np.ascontiguousarray(x, found.common) for x in (a, b)]
            product, time_ms = _resolve.timed_ms(fm.matmul, found.kernel, found.device, arrays, {})
        except _resolve.FAILURES as error:
            status = _NO_KERNEL if isinstance(error, fm.UnsupportedError) else _ERROR
            return GemmResult(None, 0.0, status, 0.0, "", error=str(error))
        output = _resolve.as_output(product.astype(found.dtypes[2], copy=False))
        speed = _resolve.tflops(2 * int(M) * int(N) * int(K), time_ms)
        return GemmResult(output, time_ms, _OK, speed, found.kernel.name, found.kernel, found.exact)

    def _resolve(self, m: int, n: int, k: int) -> _Resolved:
        reasons = []
        for config in self.registry.get_kernels():
            try:
                return _Resolved(config, m, n, k)
            except _resolve.FAILURES as error:
                reasons.append(str(error))
        raise fm.UnsupportedError("; ".join(dict.fromkeys(reasons)) or "the registry is empty")


def setup_gemm_dispatcher(
    config: KernelConfig,
    registry_name: str = "gemm_registry",
    verbose: bool = True,
    auto_rebuild: bool = True,
) -> GemmSetupResult:
    """Compiles nothing, so `auto_rebuild` is not used."""
    setup = GemmSetupResult(success=False, config=config)
    try:
        found = _Resolved(config, *_TYPICAL_SIZES)
    except _resolve.FAILURES as error:
        setup.error = str(error)
    else:
        setup.success, setup.kernel, setup.exact = True, found.kernel, found.exact
        setup.registry = Registry(name=registry_name)
        setup.registry.register_kernel(config)
        setup.dispatcher = Dispatcher(setup.registry)
    if verbose:
        outcome = _resolve.outcome_text(setup.kernel, setup.exact, setup.error)
        print(f"  {config.dtype_a} {config.tile_str} {config.pipeline}: {outcome}")
    return setup


def setup_multiple_gemm_dispatchers(
    configs: Iterable[KernelConfig],
    registry_name: str = "gemm_registry",
    verbose: bool = True,
    max_workers: int | None = None,
) -> list[GemmSetupResult]:
    return [setup_gemm_dispatcher(config, registry_name, verbose) for config in configs]


def cleanup_gemm() -> None:
    """Setting up leaves no file or library behind, so there is nothing to clean."""


def reset_for_example(verbose: bool = False) -> None:
    """Dispatchers share no state, so there is nothing to reset."""
