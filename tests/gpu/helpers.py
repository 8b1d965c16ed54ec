import subprocess
import sys
import textwrap

import numpy as np
from support.attention.checks import assert_matches

from fmha_native._bench.accuracy import Oracle


def normal(*shape, dtype=np.float16, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype)


def qkv(batch=2, heads=4, rows=16, keys=24, dim=64, dtype=np.float16):
    lengths = rows, keys, keys
    return [normal(batch, heads, n, dim, dtype=dtype, seed=i) for i, n in enumerate(lengths)]


def check(out, q, k, v, **options):
    __tracebackhide__ = True
    assert_matches(
        Oracle(q, k, v, **options), np.asarray(out), layout=options.get("layout", "bhsd")
    )


def run_script(script, plugins=()):
    """Runs `script` in a new interpreter, which must exit cleanly and silently."""
    lines = ["import os, numpy as np, fmha_native as fm"]
    lines += [f"fm._core.load_plugin({path!r})" for path in plugins]
    command = [sys.executable, "-W", "ignore", "-c", "\n".join([*lines, textwrap.dedent(script)])]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (run.returncode, run.stderr) == (0, "")
