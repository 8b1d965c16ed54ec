"""The gradients' accuracy check against planted faults, and against results that it must admit."""

from functools import lru_cache

import numpy as np
import pytest
from support.attention_backward.cases import BackwardCase, arguments
from support.targets import DTYPES

import fmha_native as fm
from fmha_native._bench.error_bound import call_of
from fmha_native._bench.gradient_accuracy import GradientOracle
from fmha_native.reference import _scores
from fmha_native.reference._attention_backward import add_up, terms_of

EXACT = _scores.Arithmetic()
# Scores of unit spread give every tile its share. bfloat16 has the widest bound.
DENSE = BackwardCase((300,), (400,), (2, 1), (64, 64), "bfloat16", spread=1.0)
OPTIONS = DENSE.but(bias="qk", sinks=True, softcap=8.0, dropout=0.1, dlse=True, causal=True)
TILE = slice(128, 192)


class Problem:
    def __init__(self, case):
        self.call = arguments(case)
        self.oracle = GradientOracle(**self.call)
        self.results = self.forward()

    def forward(self):
        own = {"dout", "dlse", "wrt", "deterministic"}
        call = {name: x for name, x in self.call.items() if name not in own}
        return fm.reference.attention(**call, return_lse=True)

    def gradients(self, alter=lambda terms: terms, out=None, **changes):
        """The exact ones, but for the changes to the call and to each sequence's terms."""
        arrays = {name: self.call[name] for name in ("dout", "q", "k", "v")}
        options = {name: x for name, x in self.call.items() if name not in arrays}
        call = call_of(fm.reference.attention_backward, options)
        vars(call).update(arrays | changes)
        terms = terms_of(call, self.results[0] if out is None else out, self.results[1], EXACT)
        return add_up(call, map(alter, terms), EXACT)

    def rejected(self, gradients):
        rounded = {name: x.astype(self.call[name].dtype) for name, x in gradients.items()}
        return set(self.oracle.faults(fm.Gradients(**rounded)))


problem_of = lru_cache(maxsize=1)(Problem)


def times(factor, part=np.s_[:], fields=("weights", "dscores", "dproducts")):
    """Multiplies a part of some terms, which are by [head, row, key]."""

    def alter(terms):
        for field in fields:
            terms = terms._replace(**{field: getattr(terms, field).copy()})
            getattr(terms, field)[part] *= factor
        return terms

    return alter


@pytest.mark.parametrize(
    "case",
    [
        *(DENSE.but(dtype=dtype.name) for dtype in DTYPES),
        DENSE.but(q_lens=(4096,), kv_lens=(200,)),
        DENSE.but(q_lens=(200,), kv_lens=(4096,)),
    ],
    ids=lambda case: f"{case.dtype}-{case.q_lens[0]}x{case.kv_lens[0]}",
)
def test_planted_faults(case):
    problem = Problem(case)
    right = problem.gradients()
    assert not problem.rejected(right)
    faults = {
        "zeros": {name: 0 * x for name, x in right.items()},
        "2% too large": {name: 1.02 * x for name, x in right.items()},
        "key tile dropped": problem.gradients(times(0, np.s_[:, :, TILE])),
        "query tile dropped": problem.gradients(times(0, np.s_[:, TILE])),
        "one tile of scores counted twice": problem.gradients(times(2, np.s_[0, TILE, TILE])),
        "a head of the group left out": problem.gradients(times(0, 1)),
    }
    for fault, gradients in faults.items():
        assert problem.rejected(gradients) == set("qkv"), fault
    assert problem.rejected(problem.gradients(out=0 * problem.results[0])) == set("qk"), "no delta"
    assert problem.rejected(right | {x: 8 * right[x] for x in "qk"}) == set("qk"), "no scale"


def without_softcap_slope(terms):
    return terms._replace(dproducts=terms.dscores)


def without_dropout_in_dv(terms):
    return terms._replace(weights=terms.probabilities)


@pytest.mark.parametrize(
    ("fault", "wrong"),
    [
        ({}, ""),
        ({"dlse": None}, "q k bias sinks"),
        ({"alter": without_softcap_slope}, "q k"),
        ({"alter": lambda terms: terms._replace(dscores=terms.dproducts)}, "bias"),
        ({"alter": times(1 / 8, fields=["dscores"])}, "bias"),
        ({"alter": times(0, 1, ["dscores"])}, "bias"),
        ({"alter": times(0, np.s_[:, TILE], ["dsinks"])}, "sinks"),
        ({"alter": times(-1, fields=["dsinks"])}, "sinks"),
        ({"alter": without_dropout_in_dv}, "v"),
        ({"alter": times(230 / 256, fields=["weights"])}, "v"),
        ({"seed": 1}, "q k v bias"),
        ({"dropout": 0.1 + 1 / 256}, "q k v bias"),
        ({"causal": False, "window": (None, 1)}, "q k v bias"),
    ],
    ids=[
        "right",
        "no dlse",
        "no softcap slope",
        "softcap slope in dbias",
        "dbias scaled",
        "a head left out of dbias",
        "a tile left out of dsinks",
        "dsinks negated",
        "no dropout in dv",
        "dv not scaled for dropout",
        "another seed",
        "threshold off by one",
        "diagonal off by one",
    ],
)
def test_a_mistake_in_an_option(fault, wrong):
    problem = problem_of(OPTIONS)
    assert problem.rejected(problem.gradients(**fault)) == set(wrong.split())


def test_a_transposed_dropout_mask(monkeypatch):
    problem, factors = Problem(DENSE.but(kv_lens=(300,), dropout=0.1)), _scores.dropout_factors
    with monkeypatch.context() as patch:
        patch.setattr(_scores, "dropout_factors", lambda *x: factors(*x).swapaxes(1, 2))
        gradients = problem.gradients()
    assert problem.rejected(gradients) == set("qkv")


@pytest.mark.parametrize("name", ["q", "k", "v", "bias"])
@pytest.mark.parametrize("value", [1e-30, np.nan])
def test_padding_must_be_zero(name, value):
    problem = problem_of(DENSE.but(q_lens=(40, 9), kv_lens=(50, 20), bias="bhqk"))
    gradients = problem.gradients()
    gradients[name][(1, 0, 3, -1) if name == "bias" else (1, 0, -1, 3)] = value
    assert problem.rejected(gradients) == {name}


@pytest.mark.parametrize("name", "qkv")
def test_one_row_among_many(name):
    problem = problem_of(DENSE.but(q_lens=(600,), kv_lens=(600,), causal=True))
    gradient = problem.gradients()[name]
    gradient[0, 0, 555] *= 1.05
    assert np.argwhere(problem.oracle.judge(name, gradient).shares > 1).tolist() == [[0, 0, 555]]


@pytest.mark.parametrize(("dtype", "less"), [("float32", "float16"), ("float64", "float32")])
def test_dout_taken_in_less_precision(dtype, less):
    problem = Problem(DENSE.but(q_lens=(40,), kv_lens=(50,), dtype=dtype))
    gradients = problem.gradients(dout=problem.call["dout"].astype(less))
    assert problem.rejected(gradients) == set("qkv")


def test_sums_kept_in_the_input_dtype():
    """As when each tile of keys adds its share straight to a bfloat16 dq."""
    problem = Problem(DENSE.but(q_lens=(64,), kv_lens=(4096,), heads=(1, 1), wrt=("q",)))
    call, (out, lse) = problem.call, problem.results
    dq = np.zeros_like(call["q"])
    for start in range(0, 4096, 128):
        tile = {x: call[x][:, :, start : start + 128] for x in "kv"}
        dq += fm.reference.attention_backward(**call | tile, out=out, lse=lse).q.astype(dq.dtype)
    assert problem.rejected({"q": dq}) == {"q"}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("spread", [1.0, 2.5])
def test_torch_s_gradients_pass(dtype, spread):
    """Another implementation, which starts from its own forward pass."""
    torch = pytest.importorskip("torch")
    call = arguments(DENSE.but(kv_lens=(300,), heads=(2, 2), dtype=dtype.name, spread=spread))
    dout, *qkv = (
        torch.tensor(call[x].astype(float)).to(getattr(torch, dtype.name))
        for x in ("dout", "q", "k", "v")
    )
    qkv = [x.requires_grad_() for x in qkv]
    out = torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=True)
    gradients = [x.double().numpy() for x in torch.autograd.grad(out, qkv, dout)]
    assert not GradientOracle(**call | {"causal": True}).faults(gradients)
