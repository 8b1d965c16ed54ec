"""Checks a benchmark's output, and its peers'."""

import numpy as np

from fmha_native._bench.accuracy import Oracle

CHECKED_ROWS = 64


def to_numpy(x):
    """From a NumPy array or a torch tensor."""
    if isinstance(x, np.ndarray):
        return x
    return x.cpu().double().numpy().astype(str(x.dtype).removeprefix("torch."))


def check(workload, q, k, v, out):
    """Holds the first rows of the first head, and the last of the last, to the accuracy promise.

    The arrays are "bhsd", in NumPy or torch.
    """
    for oracle, rows in _samples(workload, q, k, v, workload.sequences(out)):
        verdict = oracle.judge(rows)
        assert verdict.passed, f"{workload}: error {verdict}"


def checked_peers(workload, q, k, v, peers):
    """Callables by name, once each `Peer` has been seen to solve the same problem."""
    for peer in peers:
        for oracle, rows in _samples(workload, q, k, v, peer.outputs()):
            error = np.linalg.norm(rows.astype(float) - oracle.out) / np.linalg.norm(oracle.out)
            assert error < 0.02, f"{peer.name} is off by {error:.1%} on {workload}"
    return {peer.name: peer.run for peer in peers}


def _samples(workload, q, k, v, outs):
    problems = workload.problems(q, k, v)
    for end, rows in ((0, slice(CHECKED_ROWS)), (-1, slice(-CHECKED_ROWS, None))):
        p = problems[end]
        # The first rows of a square problem keep their positions when aligned top left.
        align = "top_left" if end == 0 and p.q.shape[2] == p.k.shape[2] else "bottom_right"
        arrays = p.q[end, end, rows], p.k[end, end], p.v[end, end]
        mask = None if p.mask is None else p.mask[rows]
        options = {"causal": p.causal, "window": p.window, "mask": mask, "align": align}
        yield Oracle(*map(to_numpy, arrays), **options), to_numpy(outs[end][end, end, rows])
