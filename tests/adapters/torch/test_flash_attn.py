"""`fmha_native.flash_attn`, against FlashAttention-2's documented meanings in plain torch."""

import inspect
from itertools import pairwise

import pytest

import fmha_native as fm

torch = pytest.importorskip("torch")

from fmha_native import flash_attn as fa  # noqa: E402
from fmha_native.flash_attn import bert_padding  # noqa: E402

from .helpers import assert_same, tensors, with_gradients  # noqa: E402

close = torch.testing.assert_close
TAIL = (
    "dropout_p=0.0, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, "
    "alibi_slopes=None, deterministic=False, return_attn_probs=False"
)
LENGTHS = "cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k"
SIGNATURES = {
    "flash_attn_func": f"q, k, v, {TAIL}",
    "flash_attn_qkvpacked_func": f"qkv, {TAIL}",
    "flash_attn_kvpacked_func": f"q, kv, {TAIL}",
    "flash_attn_varlen_func": f"q, k, v, {LENGTHS}, {TAIL}, block_table=None",
    "flash_attn_varlen_qkvpacked_func": f"qkv, cu_seqlens, max_seqlen, {TAIL}",
    "flash_attn_varlen_kvpacked_func": f"q, kv, {LENGTHS}, {TAIL}",
    "flash_attn_with_kvcache": (
        "q, k_cache, v_cache, k=None, v=None, rotary_cos=None, rotary_sin=None, "
        "cache_seqlens=None, cache_batch_idx=None, cache_leftpad=None, block_table=None, "
        "softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, "
        "rotary_interleaved=True, alibi_slopes=None, num_splits=0, return_softmax_lse=False"
    ),
}
OPTIONS = {
    "plain": {},
    "causal": {"causal": True, "softmax_scale": 0.7, "softcap": -1.0},
    "window": {"window_size": (2, 1), "softcap": 1.5},
    "left_side": {"window_size": (3, -1), "alibi_slopes": torch.tensor([0.5, 0.1, 0.3, 1.0])},
    "causal_window": {"window_size": (2, 4), "causal": True},
}
options = pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)


def scores_of(q, k, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0, **more):
    """Of one sequence, as [head, row, key]."""
    k = k.repeat_interleave(q.shape[1] // k.shape[1], 1)
    scores = torch.einsum("ihd,jhd->hij", q, k) * (softmax_scale or q.shape[-1] ** -0.5)
    scores = softcap * (scores / softcap).tanh() if softcap > 0 else scores
    ahead = (torch.arange(len(k)) - torch.arange(len(k) - len(q), len(k))[:, None]).to(q.device)
    if "alibi_slopes" in more:
        scores = scores - more["alibi_slopes"].to(q)[:, None, None] * ahead.abs()
    left, right = window_size[0], 0 if causal else window_size[1]
    hidden = (ahead < -left) & (left >= 0) | (ahead > right) & (right >= 0)
    return scores.masked_fill(hidden, -1e300)


def weights_of(q, k, **options):
    scores = scores_of(q, k, **options)
    return scores.softmax(-1) * (scores > -1e300)


def weighed(weights, v):
    return torch.einsum("hij,jhd->ihd", weights, v.repeat_interleave(len(weights) // v.shape[1], 1))


def plain(q, k, v, **options):
    return weighed(weights_of(q, k, **options), v)


def plain_batch(q, k, v, **options):
    return torch.stack([plain(*one, **options) for one in zip(q, k, v, strict=True)])


def starts(*lengths, device="cpu"):
    return torch.tensor([0, *lengths], device=device).cumsum(0, dtype=torch.int32)


def sequences(x, cu_seqlens):
    return [x[start:stop] for start, stop in pairwise(cu_seqlens.tolist())]


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature(name):
    promised, actual = map(
        inspect.signature, (eval(f"lambda {SIGNATURES[name]}: 0"), vars(fa)[name])
    )
    listed = [
        [(p.name, p.kind, p.default) for p in x.parameters.values()] for x in (promised, actual)
    ]
    assert listed[0] == listed[1]


@options
@pytest.mark.parametrize(("rows", "keys"), [(5, 9), (9, 5)])
def test_a_batch(device, rows, keys, options):
    arrays = tensors((2, rows, 4, 8), *[(2, keys, 2, 8)] * 2, device=device)
    close(
        with_gradients(fa.flash_attn_func, *arrays, **options),
        with_gradients(plain_batch, *arrays, **options),
    )


@options
def test_varlen(device, options):
    cu_q, cu_k = starts(3, 0, 6, 2, device=device), starts(7, 2, 4, 0, device=device)

    def expected(q, k, v):
        each = zip(sequences(q, cu_q), sequences(k, cu_k), sequences(v, cu_k), strict=True)
        return torch.cat([plain(*one, **options) for one in each])

    def actual(q, k, v):
        return fa.flash_attn_varlen_func(q, k, v, cu_q, cu_k, 6, torch.tensor(7), **options)

    arrays = tensors((11, 4, 8), *[(13, 2, 8)] * 2, device=device)
    close(with_gradients(actual, *arrays), with_gradients(expected, *arrays))


def test_varlen_over_pages(device):
    q, k, v = tensors((7, 4, 8), *[(4, 3, 2, 8)] * 2, device=device)
    table, cu_q = torch.tensor([[2, 0], [3, 1]], device=device), starts(3, 4, device=device)
    cu_k = starts(5, 2, device=device)
    out = fa.flash_attn_varlen_func(q, k, v, cu_q, cu_k, 4, 5, causal=True, block_table=table)
    for pages, n, own_q, own in zip(
        table, (5, 2), *(sequences(x, cu_q) for x in (q, out)), strict=True
    ):
        close(own, plain(own_q, *(x[pages].flatten(0, 1)[:n] for x in (k, v)), causal=True))


@pytest.mark.parametrize("varlen", [False, True])
def test_stacked_arrays_pass_every_option_on(varlen):
    (qkv,), cu = tensors((9, 3, 4, 8) if varlen else (2, 9, 3, 4, 8)), starts(4, 5)
    tail = 0.2, 0.7, True, (3, 0), 1.5, torch.ones(4) / 4, True, True
    prefix, lengths = ("flash_attn_varlen", (cu, cu, 5, 5)) if varlen else ("flash_attn", ())

    def run(name, *arguments):
        torch.manual_seed(0)
        return vars(fa)[f"{prefix}_{name}"](*arguments, *tail)

    expected = run("func", *qkv.unbind(-3), *lengths)
    assert_same(run("qkvpacked_func", qkv, *lengths[1:3]), expected)
    assert_same(run("kvpacked_func", qkv[..., 0, :, :], qkv[..., 1:, :, :], *lengths), expected)


def test_the_lse_of_a_row_with_no_key_is_plus_infinity(device):
    q, k, v = tensors((1, 5, 4, 8), *[(1, 3, 2, 8)] * 2, device=device)
    _, lse, probabilities = fa.flash_attn_func(q, k, v, causal=True, return_attn_probs=True)
    assert (lse[..., :2] == torch.inf).all()
    close(lse[0, :, 2:], scores_of(q[0], k[0], causal=True).logsumexp(-1)[:, 2:])
    assert probabilities.numel() == 0


@pytest.mark.parametrize("varlen", [False, True])
def test_the_signs_of_s_dmask_are_the_dropout_that_was_applied(device, varlen):
    lengths = ((20, 7), (30, 12)) if varlen else ((20, 20), (30, 30))
    cu_q, cu_k = (starts(*x, device=device) for x in lengths)
    q, k, v = tensors((sum(lengths[0]), 4, 8), *[(sum(lengths[1]), 2, 8)] * 2, device=device)
    options = {"dropout_p": 0.25, "causal": True, "return_attn_probs": True}
    if varlen:
        out, _, signed = fa.flash_attn_varlen_func(q, k, v, cu_q, cu_k, 20, 30, **options)
    else:
        out, _, signed = fa.flash_attn_func(
            *(x.unflatten(0, (2, -1)) for x in (q, k, v)), **options
        )
    assert signed.shape == (2, 4, 20, 30)
    assert 0.2 < (signed < 0).sum() / signed.count_nonzero() < 0.3
    outs, qs = (sequences(x, cu_q) for x in (out.flatten(0, -3), q))
    for b, (rows, keys) in enumerate(zip(*lengths, strict=True)):
        assert not signed[b, :, rows:].any()
        own = signed[b, :, :rows, :keys]
        close(own.abs(), weights_of(qs[b], sequences(k, cu_k)[b], causal=True))
        close(outs[b], weighed(own.relu() / 0.75, sequences(v, cu_k)[b]))


@pytest.mark.parametrize("deterministic", [False, True])
def test_deterministic_reaches_the_backward_pass(monkeypatch, deterministic):
    backward, asked = fm.attention_backward, []

    def spy(*arguments, **options):
        asked.append(options["deterministic"])
        return backward(*arguments, **options)

    monkeypatch.setattr(fm, "attention_backward", spy)
    with_gradients(fa.flash_attn_func, *tensors(*[(1, 4, 2, 8)] * 3), deterministic=deterministic)
    assert asked == [deterministic]


def rotated(x, positions, cos, sin, interleaved):
    half, x = cos.shape[1], x.clone()
    places = (
        torch.arange(2 * half).view(half, 2).T
        if interleaved
        else torch.arange(2 * half).view(2, half)
    )
    turned = torch.complex(x[..., places[0]], x[..., places[1]])
    turned = turned * torch.complex(cos, sin)[positions, None]
    x[..., places[0]], x[..., places[1]] = turned.real, turned.imag
    return x


@options
@pytest.mark.parametrize(("rows", "new"), [(1, 1), (3, 3), (2, 3)])
@pytest.mark.parametrize("form", ["integer", "entries", "pages", "leftpad"])
def test_kvcache(device, form, rows, new, options):
    shapes = (2, rows, 4, 8), *[(2, new, 2, 8)] * 2, *[(3, 12, 2, 8)] * 2, (12, 3)
    q, k, v, k_cache, v_cache, angles = tensors(*shapes, device=device)
    at, entries, leftpad = [4, 4] if form == "integer" else [6, 2], [0, 1], [0, 0]
    indices = lambda x: torch.tensor(x, dtype=torch.int32, device=device)  # noqa: E731
    more, caches = {"cache_seqlens": 4 if form == "integer" else indices(at)}, [k_cache, v_cache]
    if form in ("entries", "pages"):
        entries = [2, 0]
    if form == "entries":
        more["cache_batch_idx"] = indices(entries)
    if form == "pages":
        more["block_table"] = indices([[6, 7, 8], [0, 1, 2]])
        caches = [x.view(9, 4, 2, 8) for x in caches]
    if form == "leftpad":
        more["cache_leftpad"] = indices(leftpad := [3, 1])

    rotary = angles.cos(), angles.sin(), form != "entries"
    keys, values, expected = k_cache.clone(), v_cache.clone(), []
    for b, (entry, n, start) in enumerate(zip(entries, at, leftpad, strict=True)):
        keys[entry, n : n + new] = rotated(k[b], n + torch.arange(new), *rotary)
        values[entry, n : n + new] = v[b]
        own_q = rotated(q[b], n + torch.arange(rows) * bool(options), *rotary)
        expected.append(
            plain(own_q, *(x[entry, start : n + new] for x in (keys, values)), **options)
        )
    out = fa.flash_attn_with_kvcache(
        q, *caches, k, v, *rotary[:2], **more, **options, rotary_interleaved=rotary[2]
    )
    close((out, k_cache, v_cache), (torch.stack(expected), keys, values))


@pytest.mark.parametrize("length", [None, 2])
def test_kvcache_without_new_keys(device, length):
    q, k, v = tensors((2, 3, 4, 8), *[(2, 6, 2, 8)] * 2, device=device)
    options = {"causal": True, "cache_seqlens": length, "return_softmax_lse": True}
    out, lse = fa.flash_attn_with_kvcache(q.requires_grad_(), k, v, **options, num_splits=1)
    close(out, plain_batch(q, k[:, :length], v[:, :length], causal=True))
    close(lse[1, :, -1], scores_of(q[1], k[1, :length]).logsumexp(-1)[:, -1])
    assert not out.requires_grad


def test_a_program_compiles_whole():
    def program(qkv, k_cache, v_cache, at, angles, cu):
        q, k, v = qkv.unbind(2)
        rotary = angles.cos(), angles.sin()
        decoded = fa.flash_attn_with_kvcache(q, k_cache, v_cache, k, v, *rotary, cache_seqlens=at)
        packed = fa.flash_attn_varlen_qkvpacked_func(qkv.flatten(0, 1), cu, 5, causal=True)
        return decoded, packed, fa.flash_attn_qkvpacked_func(qkv, window_size=(1, 0)), k_cache

    def arguments():
        qkv, *caches, angles = tensors((2, 3, 3, 2, 8), *[(2, 9, 2, 8)] * 2, (9, 4))
        return qkv, *caches, torch.tensor([1, 4]), angles, starts(1, 5)

    torch.compiler.reset()
    compiled = torch.compile(program, backend="aot_eager", fullgraph=True)
    assert_same(compiled(*arguments()), program(*arguments()))


X, PAGES = torch.ones(2, 3, 2, 8), torch.zeros(2, 1, dtype=torch.int32)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fa.flash_attn_func(X[0], X[0], X[0]), r"expected \(batch, seqlen, heads"),
        (
            lambda: fa.flash_attn_qkvpacked_func(X[:, :, None]),
            r"expected \(batch, seqlen, 3, heads",
        ),
        (lambda: fa.flash_attn_varlen_func(X, X, X, starts(3), starts(3), 3, 3), r"\(total, heads"),
        (lambda: fa.flash_attn_with_kvcache(X, X, X, X, X), "all of k, v and cache_seqlens"),
        (lambda: fa.flash_attn_with_kvcache(X, X, X, rotary_cos=X), "both or neither"),
        (lambda: fa.flash_attn_with_kvcache(X, X, X, num_splits=-1), "num_splits is -1"),
        (
            lambda: fa.flash_attn_with_kvcache(
                X, X, X, block_table=PAGES, cache_batch_idx=PAGES[0]
            ),
            "cache_batch_idx was given with block_table",
        ),
        (lambda: bert_padding.unpad_input(X, PAGES), r"expected \(2, 3\)"),
    ],
)
def test_errors_name_the_cause(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_padding_and_back(device):
    states = tensors((2, 4, 3), device=device)[0].requires_grad_()
    mask = torch.tensor([[0, 1, 1, 0], [1, 0, 1, 1]], device=device)
    tokens, indices, cu_seqlens, longest, used = bert_padding.unpad_input(states, mask)
    assert (indices.tolist(), longest, used.tolist()) == ([1, 2, 4, 6, 7], 3, [2, 3])
    assert_same(cu_seqlens, starts(2, 3, device=device))
    again = bert_padding.pad_input(tokens, indices, 2, 4)
    assert_same(again, states * mask[..., None])
    assert_same(
        torch.autograd.grad(again.sum(), states)[0], mask[..., None].expand(2, 4, 3).double()
    )

    _, _, cu_seqlens, longest, used = bert_padding.unpad_input(states, mask, unused_mask=1 - mask)
    assert (cu_seqlens.tolist(), longest, used.tolist()) == ([0, 4, 8], 4, [2, 3])


def test_rows_of_several_sequences():
    (states,), lengths = tensors((2, 6, 3)), torch.tensor([[2, 3, 0, 0, 0, 0], [1, 1, 4, 0, 0, 0]])
    tokens, indices, *rest = bert_padding.unpad_input_for_concatenated_sequences(states, lengths)
    assert indices.tolist() == [0, 1, 2, 3, 4, *range(6, 12)]
    assert_same(rest, [starts(2, 3, 1, 1, 4), 4])
    assert_same(
        bert_padding.index_first_axis_residual(states[0], indices[:5]), (tokens[:5], states[0])
    )
