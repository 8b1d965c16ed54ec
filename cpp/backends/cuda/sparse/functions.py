"""What the recipes of kernels that serve `key_ranges` and `mask_block` have in common."""

from records import Function

MASKS = ("MASK", "KEY_RANGES", "MASK_BLOCK")
SURVEY_THREADS = 256  # no fewer than any tile has rows

SURVEY = Function(
    name="sparse_survey", header="sparse/survey.cuh", body="sparse::Survey", threads=SURVEY_THREADS
)
ORDER_JOBS = Function(
    name="sparse_order_jobs", header="sparse/order.cuh", body="sparse::OrderJobs", threads=1024
)
