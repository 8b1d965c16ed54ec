"""What a kernel family's `family.py` tells the generator.

A family is a folder. Its module has `ARCHS`, the libraries that hold it; `FIELDS`, its own
manifest fields, each with a default; `SOURCES`, its host files; and `kernel(instance, arch)`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

DTYPES = {"fp16": "FMHA_FLOAT16", "bf16": "FMHA_BFLOAT16", "fp32": "FMHA_FLOAT32"}
DTYPES["fp64"] = "FMHA_FLOAT64"
# The element types of device/numeric.cuh.
ELEMENTS = {"fp16": "Float16", "bf16": "BFloat16", "fp32": "float", "fp64": "double"}


@dataclass(frozen=True)
class Function:
    """One `extern "C" __global__` function, compiled alone. Kernels may share one."""

    name: str
    header: str
    definition: str  # placed in namespace fmha::cuda


@dataclass(frozen=True)
class Kernel:
    """One `fmha_kernel`. Its `instance` is a `fmha::cuda::Instance`."""

    name: str
    dtype: str
    head_dim: int
    head_dim_v: int
    tile: Sequence[int]
    pipeline: str
    host: str  # the namespace within fmha::cuda that defines `rate` and `launch`
    functions: Sequence[Function]
    config: Sequence[int] = ()
    features: str = "FMHA_ALL_FEATURES"
    op: str = "FMHA_OP_ATTENTION"
    writes_to_host: bool = False
