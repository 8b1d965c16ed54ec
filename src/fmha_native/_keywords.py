"""What to say of a keyword that is not ours: another library's, or a misspelling."""

from collections.abc import Callable, Iterable
from inspect import Parameter, signature
from typing import Any, NoReturn, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
# The default of a keyword that must be given, so that advice on an unknown one comes first.
REQUIRED: Any = Parameter.empty

# Other libraries' keywords, the one of ours that a function must take for the advice to apply,
# and the advice. The first row that fits is used.
_ADVICE = [
    ("is_causal", "causal", "write causal=True, with align='top_left' for torch's and JAX's rule"),
    ("attn_mask attention_mask", "mask", "write mask= for booleans, or bias= for floats to add"),
    ("attn_bias", "bias", "write bias="),
    ("key_padding_mask", "mask", "write kv_eff_lens=, or mask=~key_padding_mask[:, None, None]"),
    ("softmax_scale sm_scale scaling", "scale", "write scale="),
    ("cu_seqlens_q", "seqstart_q", "write seqstart_q="),
    ("cu_seqlens_k cu_seqlens_kv", "seqstart_k", "write seqstart_k="),
    ("cu_seqlens", "seqstart_q", "pass it as both seqstart_q= and seqstart_k="),
    ("cu_seqlens cu_seqlens_k cu_seqlens_k_new", "seqstart", "write seqstart="),
    ("max_seqlen max_seqlen_k", "max_seqlen_q", "leave it out; max_seqlen_q= is optional too"),
    ("seqused_q seqlens_q query_seq_lengths", "q_eff_lens", "write q_eff_lens="),
    ("seqused_k key_value_seq_lengths", "kv_eff_lens", "write kv_eff_lens="),
    ("seq_lens seqlens seqlens_k context_lens", "kv_eff_lens", "write kv_eff_lens="),
    ("cache_leftpad", "key_ranges", "write key_ranges=masks.left_padding(cache_leftpad)"),
    ("cache_batch_idx", "page_table", "write page_table=cache_batch_idx[:, None]"),
    ("cache_seqlens", "kv_eff_lens", "write kv_eff_lens=, counting the new tokens too"),
    ("cache_seqlens", "at", "write at="),
    ("block_table block_tables", "page_table", "write page_table="),
    ("window_size local_window_size", "window", "write window=(left, right), with None for -1"),
    ("sliding_window", "window", "for the last W keys write window=(W - 1, 0)"),
    ("dropout_p", "dropout", "write dropout="),
    ("logits_soft_cap", "softcap", "write softcap="),
    ("return_softmax_lse return_residual", "return_lse", "write return_lse=True"),
    ("enable_gqa", "causal", "leave it out: k and v may always have fewer heads than q"),
    ("block_mask mask_mod", "key_ranges", "write key_ranges=, or mask= with mask_block="),
    ("score_mod", "bias", "write bias=, alibi_slopes= or softcap="),
    ("rotary_cos rotary_sin", "rotary", "write rotary=(cos, sin)"),
    (
        "rotary_cos rotary_sin",
        "causal",
        "rotate q and k first, with append(..., rotary=(cos, sin))",
    ),
    ("rotary_interleaved", "interleaved", "write interleaved="),
]


def advice_on(keyword: str, ours: Iterable[str]) -> str:
    """The end of a message that refuses `keyword`, or nothing."""
    from difflib import get_close_matches  # only a failing call needs it

    own, foreign = list(ours), dict[str, str]()
    for theirs, needed, advice in _ADVICE:
        if needed in own:
            foreign = dict.fromkeys(theirs.split(), advice) | foreign
    match get_close_matches(keyword.lower(), [*own, *foreign], 1, 0.7):
        case [name] if name in own:
            return f"; did you mean {name!r}?"
        case [name]:
            return f"; {f'if you mean {name}, ' * (name != keyword)}{foreign[name]}"
    return ""


def refuse_unknown(function: Callable[..., Any], unknown: Iterable[str]) -> NoReturn:
    keyword = next(iter(unknown))
    advice = advice_on(keyword, signature(function).parameters)
    raise TypeError(f"{function.__name__}() got an unexpected keyword argument {keyword!r}{advice}")


def hiding_unknown(function: _Function) -> _Function:
    """Leaves the last parameter, `**unknown`, out of the signature that `help` and tools see."""
    whole = signature(function)
    shown = whole.replace(parameters=list(whole.parameters.values())[:-1])
    function.__signature__ = shown  # type: ignore[attr-defined]
    function.__annotations__.pop("unknown", None)
    return function
