"""What the recipes of backward kernels have in common."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from manifest import Instance
from records import DTYPES, ELEMENTS, FLOATS, Function, attention_dtypes, initialiser
from sparse.functions import MASKS, SURVEY_THREADS, with_sparse_form

FEATURES = (
    *("BATCH_MODE", "GROUP_MODE", "EFF_LENS", "CAUSAL", "WINDOW", "Q_OFFSET"),
    *("SINKS", "DETERMINISTIC"),
)
OPTIONS = ("MASK", "BIAS", "ALIBI", "SOFTCAP")
UNUSED_FIELDS = ("pipeline", "stages")


class Variant(NamedTuple):
    """As in weights.cuh: options bring dropout with them."""

    options: bool
    dropout: bool
    sparse: bool = False

    @classmethod
    def of(cls, instance: Instance) -> "Variant":
        options = bool(instance["options"])
        return cls(options, bool(instance["dropout"]) and not options)

    @property
    def features(self) -> tuple[str, ...]:
        features = FEATURES + OPTIONS * self.options + ("DROPOUT",) * (self.options or self.dropout)
        if self.dropout:
            return features
        # FMHA_MASK comes with FMHA_MASK_BLOCK, so a kernel without options declines a dense one.
        return tuple(dict.fromkeys(features + MASKS))

    def sweep(self, build: Callable[["Variant"], Function]) -> Function:
        """With its sparse form, if it has one."""
        return with_sparse_form(
            lambda sparse: build(self._replace(sparse=sparse)), not self.dropout
        )

    @property
    def suffix(self) -> str:
        return "_options" * self.options + "_dropout" * self.dropout

    def __str__(self) -> str:
        return initialiser(**self._asdict())


def backward_dtypes(dtype: str) -> dict[str, Sequence[str]]:
    forward = attention_dtypes(dtype)
    return {
        **forward,
        **dict.fromkeys(("dout", "dq", "dk", "dv"), (DTYPES[dtype],)),
        **dict.fromkeys(("dbias", "dsinks"), FLOATS),
        "dlse": forward["lse"],
    }


def functions(dtype: str, bias: Function, *sweeps: Function) -> tuple[Function, ...]:
    """In the order of launch.hpp's `Functions`."""
    header = "gradients/prepare.cuh"
    prepare = Function(
        name=f"prepare_gradients_{dtype}",
        header=header,
        body=f"gradients::Prepare<{ELEMENTS[dtype]}>",
        threads=4 * 128,  # for each row of the tallest tile
        resident_blocks=1 if dtype == "fp64" else 2,
    )
    sum_sinks = Function(name="sum_sinks", header=header, body="gradients::SumSinks", threads=256)
    clear = Function(name="clear_unseen", header=header, body="gradients::ClearUnseen", threads=256)
    tally, enrol = (
        Function(
            name=f"{body.lower()}_steps",
            header="gradients/tally.cuh",
            body=f"gradients::{body}",
            threads=SURVEY_THREADS,
            resident_blocks=4,
        )
        for body in ("Tally", "Enrol")
    )
    return prepare, sum_sinks, clear, bias, tally, enrol, *sweeps


def tensor_core_bias(dtype: str) -> Function:
    products = f"sm80::backward::BiasProducts<{ELEMENTS[dtype]}>"
    return with_sparse_form(
        lambda sparse: Function(
            name=f"mma_bias_gradient_{dtype}",
            header="sm80/backward/bias.cuh",
            body=f"gradients::BiasGradient<{products}, {sparse:d}>",
            threads=128,
            resident_blocks=3,
            shared_bytes=64 * 1024,
        )
    )
