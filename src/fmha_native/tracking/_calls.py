"""A user's own call: where it runs, and the yardstick that suits it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

import pytest

import fmha_native as fm
from fmha_native._bench.measure import Run, race

from ._comparison import comparison
from ._measuring import measure
from ._yardsticks import Yardstick, gpu_product, gpu_read, interpreter, product_loop, read_ceiling

_Result = TypeVar("_Result")
_Makers = dict[str, Callable[[], Yardstick]]

_HOST_SECONDS = 20e-6  # a shorter call is mostly the host's overhead
_CACHED_BYTES = 16 * 2**20
_SHARE_OF_MEMORY = 1 / 3  # a call that reads its arrays at this share of its rate is bound by it
_GPU_TYPES = 2, 10, 13  # DLPack's numbers for CUDA, ROCm and CUDA's managed memory


class Track:
    """The type of the `track` fixture."""

    def __init__(self, benchmark: Any) -> None:
        self._benchmark = benchmark
        self._is_used = False

    def __call__(
        self, function: Callable[..., _Result], /, *arguments: Any, **options: Any
    ) -> _Result:
        """Times `function(*arguments, **options)` beside a yardstick, and returns its first result.

        `function` is one of ours, a plan or your own. With --benchmark-compare, the test fails if
        the call has become slower.
        """
        if self._is_used:
            pytest.fail("a test can track one call; parametrize it for more", pytrace=False)
        self._is_used = True
        run = partial(function, *arguments, **options)  # which flattens a partial
        if self._benchmark.disabled:
            result: _Result = self._benchmark(run)
            return result
        result = run()
        arrays = list(_arrays_in([*run.args, *run.keywords.values()]))
        called: Any = run.func
        is_ours = any(called is getattr(fm, name) for name in {k.op for k in fm.kernels("cpu")})
        choice = called.explain(*run.args, **run.keywords) if is_ours else called
        if isinstance(choice, fm.Explanation | fm.Plan):
            kernel, gpu = choice.kernel.name, None if choice.device == "cpu" else choice.device
        else:
            kernel = getattr(called, "__qualname__", type(called).__name__)
            gpu = _gpu_among([*arrays, *_arrays_in([result])])
        makers, wait = _on_gpu(gpu) if gpu else (_ON_CPU, None)
        size = sum(array.nbytes for array in arrays)

        def rivals() -> tuple[dict[str, Run], list[Yardstick]]:
            name = comparison.earlier.get("yardstick")
            return {}, [makers[name]() if name in makers else _best_for(run, size, makers, wait)]

        measure(self._benchmark, run, kernel=kernel, rivals=rivals, synchronize=wait)
        return result


# For the host's overhead, for memory and for arithmetic.
_ON_CPU: _Makers = {
    "python": interpreter,
    "read ceiling": read_ceiling,
    "product loop": product_loop,
}


def _on_gpu(name: str) -> tuple[_Makers, Run]:
    """The yardsticks, and how to wait."""
    gpu = name.replace("rocm", "cuda")  # as torch calls AMD's too
    with suppress(ModuleNotFoundError):
        if (cuda := import_module("torch").cuda).is_available():
            read, product = partial(gpu_read, gpu), partial(gpu_product, gpu)
            makers: _Makers = {"python": interpreter, "read": read, "matmul": product}
            return makers, partial(cuda.synchronize, gpu)
    pytest.fail(f"the yardsticks on {name} need a build of torch for that GPU", pytrace=False)


def _best_for(run: Run, size: int, makers: _Makers, wait: Run | None) -> Yardstick:
    for_host, for_memory, for_arithmetic = makers.values()
    seconds = race({"ours": run}, 2, wait)["ours"]
    if seconds < _HOST_SECONDS:
        return for_host()
    if size >= _CACHED_BYTES:
        read = for_memory()
        rate = (read.bytes or 0) / race({"read": read.run}, 2, wait)["read"]
        if size / seconds >= _SHARE_OF_MEMORY * rate:
            return read
    return for_arithmetic()


def _arrays_in(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _arrays_in(value)
        elif hasattr(value, "__dlpack_device__"):
            yield value


def _gpu_among(arrays: Iterable[Any]) -> str | None:
    places = (array.__dlpack_device__() for array in arrays)
    return next((f"cuda:{index}" for kind, index in places if kind in _GPU_TYPES), None)
