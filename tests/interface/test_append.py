"""What the layers above append's kernels do with arrays that are written in place."""

import re

import numpy as np
import pytest

import fmha_native as fm

from .helpers import append_operands, normal

ANGLES = normal(8, 4), normal(8, 4, seed=1)
INT8 = {"k_cache": np.ones((2, 2, 8, 16), np.int8), "v_cache": np.ones((2, 2, 8, 12), np.int8)}
SCALES = np.ones((2, 2, 8, 1), np.float32)


def read_only(array):
    array.flags.writeable = False
    return array


def with_entry(array, index, value):
    array = array.copy()
    array[index] = value
    return array


BAD_CALLS = [
    (TypeError, {"at": None}, "at is None or missing; expected an integer"),
    (TypeError, {"at": 1.5}, "at is 1.5; expected an integer"),
    (TypeError, {"k_cache": None}, "k_cache is a NoneType; expected an array"),
    (TypeError, {"k_cache": [[0.0]]}, "k_cache is a list; expected an array"),
    (TypeError, {"v": None}, "v is None but v_cache is given; expected both or neither"),
    (TypeError, {"v_cache": None}, "v_cache is None but v is given"),
    (TypeError, {"k_cache": np.ones((2, 2, 8, 16), int)}, "k_cache is int64; expected float16"),
    (TypeError, {"k_cache": INT8["k_cache"]}, "v_cache is float32 but k_cache is int8"),
    (TypeError, {"q": normal(2, 4, 3, 16, dtype="f2")}, "q is float16 but k is float32"),
    (TypeError, {"rotary": ANGLES[0]}, "expected a pair of arrays, (cos, sin)"),
    (TypeError, INT8 | {"k_scale": SCALES.astype(float)}, "k_scale is float64; expected float32"),
    (
        ValueError,
        {"at": 6},
        "at is 6 with 3 new tokens; expected all of them within the 8 positions",
    ),
    (ValueError, {"at": [0, -1]}, "at[1] is -1"),
    (ValueError, {"at": [0, 2**40]}, f"at[1] is {2**40}"),
    (ValueError, {"at": [0]}, "at has shape (1,); expected (2,)"),
    (ValueError, {"k": normal(2, 2, 3, 8)}, "expected the same head dim"),
    (ValueError, {"q": normal(2, 4, 2, 16)}, "expected the same number of tokens"),
    (ValueError, {"layout": "bshd"}, "in layout 'bshd' expected the same number of heads"),
    (
        ValueError,
        {"k": normal(2, 3, 16), "v": normal(2, 3, 12)},
        "expected a batch of 1, one entry",
    ),
    (ValueError, {"seqstart": [0, 1, 3]}, "with seqstart expected a batch of 1"),
    (ValueError, {"page_table": [[0], [2]]}, "page_table[1, 0] is 2; expected 0 to 1"),
    (ValueError, {"k_cache": read_only(normal(2, 2, 8, 16))}, "k_cache is read-only"),
    (ValueError, {"k_cache": normal(2, 2, 8, 16, dtype=">f4")}, "k_cache is byte-swapped"),
    (ValueError, {"rotary": (normal(8, 9),) * 2}, "R at most the head dim, 16"),
    (ValueError, {"rotary": (ANGLES[0], normal(8, 3))}, "sin has shape (8, 3); expected (8, 4)"),
    (ValueError, {"rotary": (normal(4, 4),) * 2}, "within the 4 positions of cos and sin"),
    (ValueError, {"rotary": ANGLES, "positions": [0, 8, 1]}, "positions[1] is 8; expected 0 to 7"),
    (ValueError, {"rotary": ANGLES, "positions": [[0], [1]]}, "expected (2, 3) or (3,)"),
    (ValueError, {"positions": [0, 1, 2]}, "positions needs rotary"),
    (ValueError, {"interleaved": True}, "interleaved needs rotary"),
    (ValueError, {"k_scale": 2.0}, "k_scale was given, but k_cache is float32"),
    (ValueError, {"write_scales": True}, "write_scales needs an 8-bit cache"),
    (ValueError, INT8 | {"v_scale": 0}, "v_scale is 0; expected a positive number"),
    (ValueError, INT8 | {"v_scale": [[[1.0]], [[np.nan]]]}, "an entry of v_scale is nan"),
    (
        ValueError,
        INT8 | {"k_scale": with_entry(SCALES, (1, 1, 4), -1)},
        "an entry of k_scale is -1",
    ),
    (ValueError, INT8 | {"k_scale": SCALES[..., 0]}, "does not broadcast to (2, 2, 8, 1)"),
    (ValueError, INT8 | {"write_scales": True, "k_scale": SCALES}, "write_scales needs v_scale"),
    (ValueError, INT8 | {"write_scales": True, "k_scale": SCALES[:1]}, "for each token and head"),
    (ValueError, INT8 | {"write_scales": True, "k_scale": SCALES, "v_scale": SCALES}, "overlaps"),
    (ValueError, {"device": "cuda"}, "k_cache is on the host, and is written in place"),
]


@pytest.mark.parametrize(("error", "changes", "words"), BAD_CALLS, ids=[x[2] for x in BAD_CALLS])
def test_bad_argument_is_named_before_any_write(error, changes, words):
    call = append_operands() | changes
    before = {name: np.copy(call[name]) for name in ("k_cache", "v_cache")}
    for function in (fm.append, fm.append.explain, fm.append.plan):
        with pytest.raises(error, match=re.escape(words)):
            function(**call)
    for name, array in before.items():
        np.testing.assert_array_equal(call[name], array)


def test_scales_that_no_new_token_uses_may_hold_anything():
    call = append_operands() | {name: x.copy() for name, x in INT8.items()}
    fm.append(**call, k_scale=with_entry(SCALES, np.s_[:, :, 5:], np.nan))
    np.testing.assert_array_equal(call["k_cache"][:, :, 2:5], np.rint(call["k"]))


def test_a_list_takes_the_dtype_of_the_other_new_tokens():
    k_cache, v_cache = np.zeros((2, 1, 2), np.float16)
    fm.append(k_cache, v_cache, [[1, 2.5]], np.ones((1, 2), np.float32), at=0)
    assert k_cache.tolist() == [[1, 2.5]]


def test_the_caches_may_interleave_but_not_hold_the_new_tokens():
    both, k = np.zeros((2, 2, 8, 2, 16), np.float32), normal(2, 2, 3, 16)
    assert fm.append(both[..., 0, :], both[..., 1, :], k, -k, at=5) is None
    np.testing.assert_array_equal(both[:, :, 5:], np.stack([k, -k], axis=3))
    with pytest.raises(ValueError, match="k_cache overlaps k"):
        fm.append(both[..., 0, :], None, both[:, :, :3, 0], None, at=5)


def test_a_plan_takes_new_positions_and_writes_scales():
    def arguments(at):
        arrays = {
            name: x.copy() for name, x in (INT8 | {"k_scale": SCALES, "v_scale": SCALES}).items()
        }
        return append_operands() | arrays | {"at": at, "q": normal(2, 4, 3, 16), "rotary": ANGLES}

    plan = fm.append.plan(**arguments([0, 0]), write_scales=True)
    planned, direct = arguments([5, 1]), arguments([5, 1])
    np.testing.assert_array_equal(plan(**planned), fm.append(**direct, write_scales=True))
    np.testing.assert_equal(planned, direct)
    assert (planned["v_scale"][0, :, 5:] != 1).all()
    with pytest.raises(ValueError, match=re.escape("at[0] is 6")):
        plan(**arguments([6, 1]))
    with pytest.raises(ValueError, match="rotary is missing"):
        plan(**planned | {"rotary": None})
    with pytest.raises(ValueError, match="k_scale is read-only"):
        plan(**planned | {"k_scale": read_only(SCALES.copy())})


def test_a_host_cache_stays_on_the_cpu(monkeypatch):
    monkeypatch.setenv("FMHA_NATIVE_DEVICE", "cuda")
    explanation = fm.append.explain(**append_operands())
    assert (explanation.device, explanation.reason) == ("cpu", "k_cache is there")


def test_torch_caches_are_written_and_q_gives_the_result_its_kind():
    torch = pytest.importorskip("torch")
    cache, k = torch.zeros(2, 2, 8, 16, dtype=torch.float8_e4m3fn), normal(2, 2, 3, 16)
    version = cache._version
    q = fm.append(cache, None, k, None, at=1, q=torch.from_numpy(k), k_scale=torch.tensor(0.5))
    assert torch.equal(q, torch.from_numpy(k))
    assert torch.equal(cache[:, :, 1:4].float(), (2 * q).to(cache.dtype).float())
    assert cache._version > version
    assert type(fm.append(cache, None, q, None, at=1, q=k)) is np.ndarray
