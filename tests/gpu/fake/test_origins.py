"""Each chunk tells its kernel where it lies in the caller's problem."""

from itertools import product

import numpy as np
import pytest

import fmha_native as fm

from ..helpers import normal, qkv


def origins(fake, function, *arguments, **options):
    """Each launch's first sequence, head and row, and the heads that all say there are."""
    first = fake["launch"] + 1
    function(*arguments, **options, device=fake.device)
    launches = [f"origin_{launch}" for launch in range(first, fake["launch"] + 1)]
    (heads,) = {fake[f"{launch}_heads"] for launch in launches}
    axes = ("sequence", "head", "row")
    return [tuple(fake[f"{launch}_{axis}"] for axis in axes) for launch in launches], heads


def test_a_whole_problem_starts_at_zero(fake):
    assert origins(fake, fm.attention, *qkv(heads=3)) == ([(0, 0, 0)], 3)


@pytest.mark.parametrize(
    ("options", "rows"), [({}, [0, 1024]), ({"causal": True, "q_offset": 0}, [0])]
)
def test_attention_is_cut_by_rows_only_where_positions_do_not_matter(fake, options, rows):
    q, k, v = qkv(batch=2, heads=3, rows=2048, keys=4)
    expected = list(product(range(2), range(3), rows))
    assert origins(fake, fm.attention, q, k, v, **options) == (expected, 3)


def test_packed_sequences_count_from_the_caller_s_first(fake):
    q, k, v = qkv(batch=1, heads=2, rows=1500, keys=3)
    starts = {"seqstart_q": [0, 500, 1000, 1500], "seqstart_k": [0, 1, 2, 3]}
    assert origins(fake, fm.attention, q, k, v, **starts) == ([(s, 0, 0) for s in range(3)], 2)


def test_merge(fake):
    outs, lses = [normal(2, 3, 1024, 64)] * 3, [normal(2, 3, 1024, dtype=np.float32)] * 3
    expected = list(product(range(2), range(3), [0, 512]))
    assert origins(fake, fm.merge, outs, lses) == (expected, 3)


def test_batch_invariant_attention_is_cut_only_between_sequences(fake):
    q, k, v = qkv(batch=2, heads=3, rows=2048, keys=4)
    assert origins(fake, fm.attention, q, k, v, batch_invariant=True) == ([(0, 0, 0), (1, 0, 0)], 3)
