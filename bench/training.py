"""What the benchmarks of the backward pass share, on NumPy arrays or torch tensors."""

import numpy as np
from harness import to_numpy

import fmha_native as fm
from fmha_native._bench.gradient_accuracy import GradientOracle

JUDGED_SCORES = 2**16
SEED = 0


def step(dout, q, k, v, wrt=("q", "k", "v"), deterministic=True, **options):
    """Forward plus backward."""
    out, lse = fm.attention(q, k, v, return_lse=True, **options)
    return fm.attention_backward(
        dout, q, k, v, out, lse, wrt=wrt, deterministic=deterministic, **options
    )


def check_gradients(workload, dout, q, k, v, run, dropout=0.0, bias=None):
    """Holds the first KV head's gradients to the accuracy promise, with a `dout` in only as many
    rows as the oracle can afford. They are the last, or under dropout the first."""
    first = workload.problems(q, k, v)[0]
    group, length, keys = q.shape[1] // k.shape[1], first.q.shape[2], first.k.shape[2]
    count = min(max(JUDGED_SCORES // (group * keys), 1), length)
    start = 0 if dropout else length - count
    rows, head = np.s_[:1, :group, start : start + count], np.s_[:1, :1, :keys]
    sparse_dout = dout - dout
    sparse_dout[rows] = dout[rows]
    gradients = run(sparse_dout)
    terms = {} if bias is None else {"bias": to_numpy(bias[rows]), "wrt": ("q", "k", "v", "bias")}
    oracle = GradientOracle(
        *map(to_numpy, (dout[rows], q[rows], k[head], v[head])),
        causal=first.causal,
        window=first.window,
        mask=None if first.mask is None else first.mask[rows[2]],
        q_offset=start + keys - length,
        dropout=dropout,
        seed=SEED,
        **terms,
    )
    parts = zip(gradients, (rows, head, head, rows, None), strict=True)
    assert not oracle.faults([x if x is None else to_numpy(x[part]) for x, part in parts])
