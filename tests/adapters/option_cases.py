"""Small calls that between them give every option."""

from support.attention.cases import Case

BASE = Case((9, 5), (20, 13), dims=(16, 8), scale=0.3)
WITH_GRADIENTS = {
    "scores": BASE.but(bias="hqk", alibi="bh", softcap=4.0, sinks=True, mask="bqk"),
    "window": BASE.but(window=(3, 1), align="top_left", batch_invariant=True),
    "offset": BASE.but(q_offset=4, causal=True, layout="bshd"),
    "offsets": BASE.but(q_offset=(4, -1), causal=True),
    "sparse": BASE.but(ranges="bq", range_count=2, mask="qk", mask_block=(2, 3)),
    "packed": BASE.but(group=True, layout="bshd", rank=3, padding=(1, 2)),
    "wide_out": BASE.but(dtype="bfloat16", wide_out=True),
    **{f"seed_{x}": BASE.but(dropout=0.3, seed_form=x) for x in ("pair", "integer", "array")},
}
CASES = WITH_GRADIENTS | {
    "paged": BASE.but(page_size=4),
    "fp8": BASE.but(dtype="float8_e4m3fn", scales="number"),
    "fp8_scales": BASE.but(dtype="float8_e4m3fn", scales="head"),
    "int8": BASE.but(kv_dtype="int8", scales="token"),
}
