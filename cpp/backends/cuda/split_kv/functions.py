"""What the recipes of attention kernels that split their keys have in common."""

from records import Function
from sparse.functions import MASKS, SURVEY

PLAIN_FEATURES = (
    *("BATCH_MODE", "GROUP_MODE", "EFF_LENS"),
    *("CAUSAL", "WINDOW", "Q_OFFSET", "SINKS", "LSE"),
)
OPTIONS = (*MASKS, "BIAS", "ALIBI", "SOFTCAP", "PAGED")
ALL_FEATURES = (*PLAIN_FEATURES, *OPTIONS, "DROPOUT", "BATCH_INVARIANT")
PRECISIONS = {"fp32": ("fp32", "Exact<float>"), "fp64": ("fp64", "Exact<double>")}


def combine(dtype: str) -> Function:
    label, precision = PRECISIONS.get(dtype, ("fast", "Fast"))
    return Function(
        name=f"combine_{label}",
        header="split_kv/combine.cuh",
        body=f"split_kv::Combine<{precision}>",
        threads=256,
    )


def functions(attend: Function, dtype: str) -> tuple[Function, ...]:
    """In the order of launch.cpp's `Functions`."""
    return attend, combine(dtype), SURVEY
