"""Says where two arrays differ."""

import numpy as np
import pytest


def describe(title, wrong, actual, expected, axes):
    """Which indices of each axis hold wrong elements, and a few of those elements."""
    places = np.argwhere(wrong)
    got = actual[wrong].astype(np.float64)
    lines = [
        f"{title}; {len(places)} of {wrong.size} wrong, of which {np.isnan(got).sum()} NaN "
        f"(unwritten, or padding was used), {np.isinf(got).sum()} infinite, {(got == 0).sum()} zero"
    ]
    for axis, size, indices in zip(axes, wrong.shape, places.T, strict=False):
        lines.append(f"  {axis}: {_runs(np.unique(indices))} of {size}")
    for i in np.unique(np.linspace(0, len(places) - 1, 4).astype(int)):
        want = float(expected[tuple(places[i])])
        lines.append(f"  at {places[i].tolist()}: {got[i]:.9g}, expected {want:.9g}")
    return "\n".join(lines)


def _runs(indices):
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    words = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
    return ", ".join(words if len(words) <= 12 else [*words[:9], "...", *words[-2:]])


def assert_same_bits(actual, expected, title):
    __tracebackhide__ = True
    bits = f"u{actual.itemsize}"
    wrong = actual.view(bits) != expected.view(bits)
    if wrong.any():
        axes = [f"axis {i}" for i in range(wrong.ndim)]
        pytest.fail(describe(title, wrong, actual, expected, axes), pytrace=False)
