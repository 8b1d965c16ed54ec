"""The drop-in function on jagged nested tensors, against torch's on each sequence."""

import pytest

torch = pytest.importorskip("torch")

from fmha_native.torch import scaled_dot_product_attention as sdpa  # noqa: E402

from .helpers import TORCH_SDPA, tensors, with_gradients  # noqa: E402

OPTIONS = {"is_causal": True, "enable_gqa": True, "scale": 0.6}


def jagged(values, offsets, lengths=None):
    nested = torch.nested.nested_tensor_from_jagged(values, offsets, lengths)
    return nested.transpose(1, 2) if values.ndim == 3 else nested


def through_nested(q, k, v, of_rows, of_keys):
    query = jagged(q, *of_rows)
    out = sdpa(query, jagged(k, *of_keys), jagged(v, *of_keys), **OPTIONS)
    return (out + query).values().transpose(0, -2) - q  # which needs the query's own offsets


def one_by_one(q, k, v, of_rows, of_keys):
    def spans(offsets, lengths=None):
        sizes = offsets.diff() if lengths is None else lengths
        return [slice(x, x + n) for x, n in zip(offsets.tolist(), sizes.tolist(), strict=False)]

    out = torch.zeros_like(q)
    for rows, keys in zip(spans(*of_rows), spans(*of_keys), strict=True):
        arrays = (x.reshape(len(x), -1, 8).transpose(0, 1) for x in (q[rows], k[keys], v[keys]))
        out[rows] = TORCH_SDPA(*arrays, **OPTIONS).transpose(0, 1).reshape(q[rows].shape)
    return out


@pytest.mark.parametrize("form", ["heads", "no_heads", "holes", "compiled"])
def test_results_and_gradients(device, form):
    heads = [(), (), ()] if form == "no_heads" else [(4,), (2,), (2,)]
    arrays = tensors(*((n, *x, 8) for n, x in zip((9, 12, 12), heads, strict=True)), device=device)
    places = {"of_rows": [[0, 2, 3, 9], [1, 1, 4]], "of_keys": [[0, 5, 8, 12], [5, 2, 3]]}
    places = {
        name: [torch.tensor(x, device=device) for x in lists[: 1 + (form == "holes")]]
        for name, lists in places.items()
    }
    function = through_nested
    if form == "compiled":
        function = torch.compile(function, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(
        with_gradients(function, *arrays, **places), with_gradients(one_by_one, *arrays, **places)
    )


def test_what_is_refused():
    offsets = torch.tensor([0, 2, 5])
    x, fewer = (jagged(torch.ones(5, heads, 8), offsets) for heads in (4, 2))
    for arguments, kind, words in [
        ((x, x, x, torch.ones(5, 5)), NotImplementedError, "attn_mask was given"),
        (
            (torch.ones(2, 4, 3, 8), x, x),
            NotImplementedError,
            "query must have layout=torch.jagged",
        ),
        ((x, x.transpose(1, 2), x), NotImplementedError, r"key must .* \[batch, heads, ragged"),
        ((x, x, jagged(torch.ones(5, 4, 8), torch.tensor([0, 3, 5]))), ValueError, "same offsets"),
        ((x, fewer, fewer), ValueError, "pass enable_gqa=True"),
    ]:
        with pytest.raises(kind, match=words):
            sdpa(*arguments)
