"""What an operation's folder tells the generator.

Each folder FAMILY/OPERATION has a `recipe.py`, whose `RECIPES` lists its `Recipe`s or
`BuiltIn`s, and host code that defines `rate` and `launch` in fmha::cuda::FAMILY::OPERATION.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from manifest import Instance

ARCHS = ("sm80", "sm90")
# A manifest's names for the float dtypes, with their enumerators and their types in device/.
DTYPES = {
    "fp16": "FLOAT16",
    "bf16": "BFLOAT16",
    "fp32": "FLOAT32",
    "fp64": "FLOAT64",
    "fp8": "E4M3FN",
}
ELEMENTS = {"fp16": "Float16", "bf16": "BFloat16", "fp32": "float", "fp64": "double", "fp8": "Fp8"}
FLOATS = ("FLOAT16", "BFLOAT16", "FLOAT32", "FLOAT64")
FP8 = ("E4M3FN", "E4M3FNUZ", "E5M2")
EIGHT_BITS = ("INT8", *FP8)
INDICES = ("INT32", "INT64")


@dataclass(frozen=True, kw_only=True)
class Function:
    """One `extern "C" __global__` function, compiled alone. Kernels may share one."""

    name: str
    header: str
    body: str  # a class with `kSharedBytes` and a static `run`, which takes one parameter
    threads: int  # in a block, at most
    resident_blocks: int = 0  # that must fit on a multiprocessor; 0 leaves it to the compiler
    shared_bytes: int = 0  # dynamic
    # Takes its place where there is a chart, whose code would slow other calls.
    sparse_form: "Function | None" = None


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """One `fmha_kernel`. Its `launch` finds the functions in this order."""

    name: str
    dtype: str  # that it is listed under
    dtypes: Mapping[str, Sequence[str]]  # that it takes in each operand, as in dtype.h
    features: Sequence[str] = ()  # as in feature.h
    head_dim: int = 0
    head_dim_v: int = 0
    tile: Sequence[int]
    pipeline: str
    functions: Sequence[Function]
    writes_to_host: bool = False
    variant: str = ""  # a namespace within the folder's, if it has a `rate` and `launch` of its own


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Turns each manifest entry with this `family` and `op` into a kernel for an arch."""

    family: str
    op: str
    archs: Sequence[str] = ARCHS
    kernel: Callable[[Instance, str], Kernel]
    refuses: Sequence[str] = ()  # fields that it has no use for
    # Of the fields that most recipes refuse. "options" stands for those that name one option.
    special_forms: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class BuiltIn:
    """Kernels that each arch's library holds whatever its manifest says."""

    op: str
    kernels: Callable[[str], Sequence[Kernel]]


def require_16_bits(instance: Instance) -> None:
    if instance["dtype"] not in ("fp16", "bf16"):
        raise instance.error("dtype", 'this family takes "fp16" and "bf16"')


def attention_dtypes(dtype: str, wide_out: bool = False) -> dict[str, Sequence[str]]:
    """One dtype for q, k and v, and in the other operands whatever device/ can read."""
    out = DTYPES["bf16" if dtype == "fp8" else dtype]
    scales = ("q_scale", "k_scale", "v_scale") * (dtype == "fp8")
    integers = ("INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64")
    indices = ("q_eff_lens", "kv_eff_lens", "seqstart_q", "seqstart_k", "page_table", "q_offset")
    return {
        **dict.fromkeys(("q", "k", "v"), (DTYPES[dtype],)),
        **dict.fromkeys(scales, ("FLOAT32",)),
        "out": (out, "FLOAT32") if wide_out else (out,),
        **dict.fromkeys(("bias", "alibi_slopes", "sinks"), FLOATS),
        **dict.fromkeys((*indices, "key_ranges"), INDICES),
        "seed": ("INT64", "UINT64"),
        "mask": ("BOOL", *integers),
        "lse": ("FLOAT64" if dtype == "fp64" else "FLOAT32",),
    }


def over_narrow_caches(dtype: str, caches: Sequence[str]) -> dict[str, Sequence[str]]:
    """As `attention_dtypes`, for k and v in one of `caches`. An fp8 q may be any fp8."""
    arrays = dict.fromkeys("qkv", FP8) if dtype == "fp8" else dict.fromkeys("kv", caches)
    scales = dict.fromkeys(("k_scale", "v_scale"), ("FLOAT32",))
    return {**attention_dtypes(dtype, wide_out=True), **arrays, **scales}


def narrow_features(dtype: str) -> tuple[str, ...]:
    """Those of a kernel with such dtypes."""
    return ("NARROW_KV",) * (dtype != "fp8") + ("WIDE_OUT",) * (dtype != "fp32")


def matmul_dtypes(dtype: str) -> dict[str, Sequence[str]]:
    return dict.fromkeys(("a", "b", "out"), (DTYPES[dtype],))


def initialiser(**fields: object) -> str:
    """C++'s designated initialiser."""
    values = {name: str(x).lower() if isinstance(x, bool) else x for name, x in fields.items()}
    return "{" + ", ".join(f".{name} = {value}" for name, value in values.items()) + "}"
