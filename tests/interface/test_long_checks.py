"""The checks that read a whole array: what they read, and that Ctrl-C ends them."""

import numpy as np
import pytest

import fmha_native as fm

from .helpers import run_python

SIGNED = [np.int8, np.int16, np.int32, np.int64]
ROWS, KEYS = 5, 19
LAYOUTS = {
    "C": lambda mask: mask,
    "transposed": lambda mask: mask.swapaxes(2, 3).copy().swapaxes(2, 3),
    "reversed": lambda mask: np.flip(np.flip(mask).copy()),
    "strided": lambda mask: np.repeat(mask, 3, axis=3)[..., ::3],
}
OPTIONS = [
    {},
    {"causal": True},
    {"window": (2, 1), "align": "top_left"},
    {"window": (1, 0), "q_eff_lens": [5, 0, 2], "kv_eff_lens": [7, 9, 17]},
    {"window": (3, None), "q_eff_lens": [2, 4, 4], "kv_eff_lens": [12, 2, 10]},
    {"causal": True, "seqstart_q": [0, 1, 1, 5], "seqstart_k": [0, 11, 14, 19]},
]


def checked(options):
    """[3, 1, ROWS, KEYS], from the definitions in the manual."""
    rows, keys = (
        np.diff(options[starts])
        if starts in options
        else np.array(options.get(lengths, [size] * 3))
        for starts, lengths, size in [
            ("seqstart_q", "q_eff_lens", ROWS),
            ("seqstart_k", "kv_eff_lens", KEYS),
        ]
    )
    sequence, _, i, j = np.ogrid[:3, :1, :ROWS, :KEYS]
    p = i + (0 if "align" in options else (keys - rows)[sequence])
    left, right = options.get("window", (99, 0 if "causal" in options else None))
    in_window = (j >= p - left) & (j <= p + (99 if right is None else right))
    corners = (i == 0) & (j == keys[sequence] - 1) | (i == rows[sequence] - 1) & (j == 0)
    return (in_window | corners) & (i < rows[sequence]) & (j < keys[sequence])


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(("layout", "dtype"), list(zip(LAYOUTS, SIGNED, strict=True)))
def test_the_visible_entries_and_far_corners_are_checked(layout, dtype, options):
    batch = 1 if "seqstart_q" in options else 3
    q, k = (np.ones((batch, 2, n, 4), np.float32) for n in (ROWS, KEYS))
    full = (3, 2, ROWS, KEYS)
    for broadcast in np.ndindex(2, 2, 2, 2):
        axes = tuple(np.flatnonzero(broadcast))
        expected = np.broadcast_to(checked(options), full).any(axes, keepdims=True)
        mask = LAYOUTS[layout](np.ones(expected.shape, dtype))
        refused = np.zeros_like(expected)
        for index in np.ndindex(mask.shape):
            mask[index] = -3
            try:
                fm.attention(q, k, k, mask=mask, device="cpu", **options)
            except ValueError as error:
                refused[index] = "mask holds -3" in str(error)
            mask[index] = 1
        np.testing.assert_array_equal(refused, expected, f"broadcast over {axes}")


def test_an_additive_mask_that_repeats_causal_is_refused():
    q, mask = np.ones((300, 4), np.float32), np.triu(np.full((300, 300), -100, np.int8), 1)
    with pytest.raises(ValueError, match="mask holds -100"):
        fm.attention(q, q, q, mask=mask, causal=True)


@pytest.mark.parametrize("dtype", SIGNED)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(1100, 1001), (2, 600_001)], ids=str)
def test_one_negative_entry_in_a_large_mask(shape, layout, dtype):
    q, k = (np.ones((n, 1), np.float32) for n in shape)
    mask, out = LAYOUTS[layout](np.full((1, 1, *shape), np.iinfo(dtype).max, dtype)), q * 7
    least = np.iinfo(dtype).min
    for index in (0, 0), (-1, -1), (shape[0] // 2, shape[1] // 2):
        mask[0, 0][index] = least
        with pytest.raises(ValueError, match=f"mask holds {least};"):
            fm.attention(q, k, k, mask=mask, out=out)
        mask[0, 0][index] = 1
    assert (out == 7).all()
    np.testing.assert_allclose(fm.attention(q, k, k, mask=mask, device="cpu"), 1, rtol=1e-5)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "arguments",
    [
        "*[wide(2**21, 1)] * 3, mask=overlapping(2**21, np.int8)",
        "wide(2**21, 1, 1, 1), *[wide(1, 1, 1, 1)] * 2, page_table=overlapping(2**21, np.int32), "
        "kv_eff_lens=np.full(2**21, 2**21)",
    ],
    ids=["mask", "page_table"],
)
def test_ctrl_c_ends_a_check_that_would_take_minutes(arguments, threads):
    """The timer's thread also shows that the check has let go of the GIL."""
    code = f"""
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    fm.set_num_threads({threads})
    wide = lambda *shape: np.broadcast_to(np.float32(1), shape)
    windows = np.lib.stride_tricks.sliding_window_view
    overlapping = lambda n, dtype: windows(np.zeros(2 * n - 1, dtype), n)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        fm.explain({arguments})
    except KeyboardInterrupt:
        print("interrupted")
    """
    assert run_python(code, timeout=20) == "interrupted"
