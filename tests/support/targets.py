"""The kernels under test, each with the place where its arrays lie."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache

import ml_dtypes
import numpy as np
import pytest

import fmha_native as fm
from fmha_native._bench.plain_attention import result_dtype

from . import gpu_arrays

DTYPES = tuple(map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)))
FP8 = np.dtype(ml_dtypes.float8_e4m3fn)
# A kernel meets both kinds of index array in the first two; mixing them is the core's work.
HOLDINGS = ("host", "all_gpu", "gpu")


@dataclass(frozen=True)
class Operation:
    """What the suite must know of an operation to find and call its kernels."""

    dtypes: tuple  # of the kernels that the CPU has, whatever the manifest says
    main_arrays: tuple  # the arguments that the holding "gpu" moves
    features: frozenset = frozenset()


OF_BOTH_PASSES = frozenset(
    {"batch", "group", "eff_lens", "causal", "window", "mask", "bias", "alibi", "softcap"}
    | {"sinks", "q_offset", "dropout", "key_ranges", "mask_block", "batch_invariant"}
)
OPERATIONS = {
    "attention": Operation(
        (*DTYPES, FP8), ("q", "k", "v", "out"), OF_BOTH_PASSES | {"paged", "lse"}
    ),
    "attention_backward": Operation(
        DTYPES,
        ("dout", "q", "k", "v", "out", "lse", "dlse", "into"),
        OF_BOTH_PASSES | {"deterministic"},
    ),
    "append": Operation(DTYPES[2:], ("k_cache", "v_cache", "k", "v", "q")),
    "matmul": Operation(DTYPES[:3], ("a", "b", "out")),
    "merge": Operation(DTYPES[2:], ("outs", "lses", "out")),
}


@dataclass(frozen=True)
class Target:
    """One kernel or, with `kernel` None, whichever the library chooses on a platform."""

    platform: str
    dtype: np.dtype
    kernel: str | None = None
    dims: tuple = (1024, 1024)
    tile: tuple = (128, 128)
    features: frozenset = OPERATIONS["attention"].features
    unavailable: str | None = None
    reblocked: bool = False  # an earlier CPU kernel's code, with another tile or pipeline
    held: str = "host"
    op: str = "attention"

    def __str__(self):
        name = self.kernel or f"{self.platform}_choice_{self.dtype}"
        return name if self.held == "host" else f"{name}@{self.held}"

    @property
    def out_dtype(self):
        return result_dtype(self.dtype)

    @property
    def serves_everything(self):
        return self.platform == "cpu" and self.kernel is None

    def choice_for(self, op):
        """Whichever kernel of an operation the library chooses, in the same place."""
        return Target(self.platform, self.dtype, held=self.held, op=op)

    def call(self, function, **arguments):
        """Runs `function` here, and returns NumPy arrays. A decline raises."""
        where = {"device": self.platform, "kernel": self.kernel}
        if self.held == "host":
            return function(**arguments, **where)
        moved = arguments if self.held == "all_gpu" else OPERATIONS[self.op].main_arrays
        if getattr(arguments.get("key_ranges"), "dtype", "int32") not in ("int32", "int64"):
            moved = set(moved) - {"key_ranges"}  # a GPU takes no others
        return gpu_arrays.call(function, arguments | where, moved)

    def run(self, function, **arguments):
        """As `call`, but a decline skips the test, unless the CPU as a whole declined."""
        try:
            return self.call(function, **arguments)
        except fm.UnsupportedError as error:
            self.declined(error)

    def run_in_place(self, function, *arrays, **options):
        """As `run`, on arrays that are already where the test wants them, like the results."""
        try:
            return function(*arrays, **options, kernel=self.kernel)
        except fm.UnsupportedError as error:
            self.declined(error)

    def declined(self, error):
        if self.serves_everything:
            raise error
        pytest.skip(self.reason(error))

    def reason(self, error):
        """Why it declined, without its name, so that pytest counts like reasons together."""
        return f"declined: {dict(error.rejected).get(self.kernel, error)}"


def _features(targets, op, platform, dtype):
    """What any of a platform's kernels lists, and on the CPU what it must serve in every dtype."""
    listed = (t.features for t in targets if (t.platform, t.dtype.name) == (platform, dtype))
    return (OPERATIONS[op].features if platform == "cpu" else frozenset()).union(*listed)


@cache
def selected_targets(config, op):
    """The kernels that the command line selects, then each platform's own choice."""
    platforms, patterns = config.getoption("platform"), config.getoption("kernel")
    kernels = fm.kernels("cpu") if platforms == ["cpu"] else fm.kernels()
    first = {(k.op, k.arch, k.dtype): k.name for k in reversed(kernels)}
    targets = [
        Target(
            k.platform,
            k.dtype,
            k.name,
            (k.head_dim, k.head_dim_v),
            tuple(max(n, 1) for n in k.tile[:2]),
            k.features,
            k.unavailable,
            reblocked=k.platform == "cpu" and k.name != first[k.op, k.arch, k.dtype],
        )
        for k in kernels
        if k.op == op and (not platforms or k.platform in platforms)
    ]
    usable = {(t.platform, t.dtype.name) for t in targets if not t.unavailable}
    if not platforms or "cpu" in platforms:
        usable |= {("cpu", dtype.name) for dtype in OPERATIONS[op].dtypes}
    if not config.getoption("small"):
        targets += [
            Target(platform, np.dtype(dtype), features=_features(targets, op, platform, dtype))
            for platform, dtype in sorted(usable)
        ]
    if patterns:
        targets = [t for t in targets if any(fnmatchcase(str(t), p) for p in patterns)]
    return [
        replace(target, held=held, op=op)
        for target in targets
        for held in config.getoption("held") or HOLDINGS[: 2 if target.kernel else 3]
        if held == "host" or (not target.unavailable and gpu_arrays.available(target.platform))
    ]
