"""What the recipes of kernels that serve `key_ranges` and `mask_block` have in common."""

from collections.abc import Callable
from dataclasses import replace

from records import Function

CHARTED = ("KEY_RANGES", "MASK_BLOCK")
MASKS = ("MASK", *CHARTED)
SURVEY_THREADS = 256  # no fewer than any tile has rows

SURVEY = Function(
    name="sparse_survey",
    header="sparse/survey.cuh",
    body="sparse::Survey",
    threads=SURVEY_THREADS,
    resident_blocks=4,
)
ORDER_JOBS = Function(
    name="sparse_order_jobs", header="sparse/order.cuh", body="sparse::OrderJobs", threads=1024
)


def with_sparse_form(build: Callable[[bool], Function], wanted: bool = True) -> Function:
    """`build` is told whether it is to make that form, which is then given a name of its own."""
    function = build(False)
    sparse_form = replace(build(True), name=f"{function.name}_sparse") if wanted else None
    return replace(function, sparse_form=sparse_form)
