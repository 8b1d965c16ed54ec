"""The function that follows any attention kernel whose keys were split."""

from records import ELEMENTS, Function


def combine(dtype: str) -> Function:
    return Function(
        name=f"combine_{dtype}",
        header="split_kv/combine.cuh",
        body=f"split_kv::Combine<{ELEMENTS[dtype]}>",
        threads=256,
    )
