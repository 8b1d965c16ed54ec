"""The backward pass on host arrays, in chunks that never cut through a sum."""

import random

import numpy as np
import pytest
from support.attention_backward.cases import BackwardCase, cached_arguments, with_results
from support.attention_backward.checks import assert_matches, cached_oracle, check_case
from support.attention_backward.random_cases import random_case
from support.targets import OPERATIONS, Target

import fmha_native as fm

OP = "attention_backward"
RAGGED = BackwardCase((9, 0, 30, 2, 7), (150, 40, 200, 0, 90), heads=(8, 4), dims=(64, 48))
GROUP = RAGGED.but(group=True, padding=(30, 60), margins=(5, 70), layout="bshd")
SEQUENCES, HEADS = {"sequence"}, {"head"}
# Each with the axes along which it is cut.
CASES = {
    "batch": (RAGGED.but(dlse=True, causal=True), SEQUENCES | HEADS),
    "group": (GROUP.but(dlse=True, alibi="bh"), SEQUENCES | HEADS),
    "dropout": (RAGGED.but(dropout=0.3), SEQUENCES | HEADS),
    "dropout in a group": (GROUP.but(dropout=0.3, seed_form="array"), SEQUENCES | HEADS),
    "keys of sequences with no rows": (
        RAGGED.but(q_lens=(0, 9, 0), kv_lens=(300,) * 3, group=True, margins=(0, 9)),
        SEQUENCES | HEADS,
    ),
    "many rows of one KV head": (BackwardCase((900,), (9,), (4, 1), (64, 64)), set()),
    "whole dbias": (RAGGED.but(bias="bhqk", padding=(3, 50)), SEQUENCES | HEADS),
    "dbias summed over the batch": (RAGGED.but(bias="hqk"), HEADS),
    "dbias summed over heads": (GROUP.but(bias="bqk"), SEQUENCES),
    "dbias summed over both": (RAGGED.but(bias="k"), set()),
    "a shared bias with no gradient": (RAGGED.but(bias="k", wrt=("k",)), SEQUENCES | HEADS),
    "dsinks": (RAGGED.but(sinks=True, dropout=0.3), HEADS),
    "only dq": (GROUP.but(wrt=("q",), kv_lens=(300,) * 5), SEQUENCES | HEADS),
    "only dbias": (RAGGED.but(bias="bk", wrt=("bias",), padding=(0, 50)), SEQUENCES),
    "strides": (
        RAGGED.but(bias="bhk", dlse=True, strides=("stepped",) * 5, more_strides=("fortran",) * 4),
        SEQUENCES | HEADS,
    ),
}


def target_on(device):
    return Target(device, np.dtype("float32"), features=OPERATIONS[OP].features, op=OP)


@pytest.mark.parametrize("name", CASES)
def test_chunks_match_the_oracle(fake, name):
    (case, axes), first = CASES[name], fake["launch"] + 1
    check_case(target_on(fake.platform), case)
    launches = range(first, fake["launch"] + 1)
    moved = {x for x in ("sequence", "head", "row") for n in launches if fake[f"origin_{n}_{x}"]}
    assert moved == axes


@pytest.mark.parametrize("held", ["seed", "dout lse", "k v kv_eff_lens", "into"])
def test_any_array_may_be_on_the_gpu(fake, held):
    case = RAGGED.but(dropout=0.3, seed_form="array", bias="bhk")
    oracle = cached_oracle(case)
    call = with_results(case, cached_arguments(case), oracle.out, oracle.lse)
    if held == "into":
        call["into"] |= {x: fm.to_device(call["into"][x], fake.device) for x in ("k", "bias")}
    else:
        call |= {x: fm.to_device(call[x], fake.device) for x in held.split()}
    gradients = fm.attention_backward(**call, device=fake.device)
    assert_matches(oracle, fm.Gradients(*map(np.asarray, gradients[:4])))


def test_gradients_are_of_q_s_kind(fake):
    case = BackwardCase((5,), (7,), dims=(8, 8), bias="k", sinks=True)
    call, oracle = cached_arguments(case), cached_oracle(case)
    q = fm.to_device(call["q"], fake.device)
    gradients = fm.attention_backward(**call | {"q": q}, out=oracle.out, lse=oracle.lse)
    assert {type(x) for x in gradients} == {type(q)}
    assert_matches(oracle, fm.Gradients(*map(np.asarray, gradients)))


def test_random_cases_in_tiny_chunks(fake, pytestconfig):
    """The second fake GPU claims 32 KiB."""
    target, rng = target_on(f"{fake.platform}:1"), random.Random(pytestconfig.getoption("seed"))
    for _ in range(3000 if pytestconfig.getoption("long") else 100):
        case = random_case(rng, target, 40)
        check_case(target, case.but(mask_dtype="bool", dims=tuple(min(d, 70) for d in case.dims)))
