"""`fmha-native tune`."""

import json

import numpy as np
import pytest

import fmha_native as fm
from fmha_native._cli import main

SMALL = [
    "tune",
    "--device",
    "cpu",
    "--batch",
    "2",
    "--heads",
    "4",
    "--seqlen",
    "20",
    "--head-dim",
    "16",
    "--causal",
]


@pytest.mark.parametrize("backward", [False, True])
def test_the_flags_name_the_class_of_a_program_s_own_call(tuning_file, capsys, backward):
    q = np.ones((2, 4, 20, 16), np.float32)
    saved = fm.attention(q, q, q, return_lse=True)
    function, arrays = (fm.attention_backward, (q,) * 4 + saved) if backward else (fm, (q,) * 3)
    before = function.explain(*arrays, causal=True, device="cpu")
    assert main([*SMALL, "--json", *["--backward"] * backward]) == 0
    report = json.loads(capsys.readouterr().out)
    after = function.explain(*arrays, causal=True, device="cpu")
    assert after.tuned
    assert report["file"] == str(tuning_file)
    assert [x["name"] for x in report["results"]] == [after.kernel, *after.alternatives]
    assert [x["name"] for x in report["results"] if x["chosen_before"]] == [before.kernel]


def test_the_table_says_where_the_order_is_kept(tuning_file, capsys):
    assert main(SMALL) == 0
    text = capsys.readouterr().out
    assert text.count("chosen before") == 1
    assert text.endswith(f"{tuning_file}\n")


def test_a_file_that_cannot_be_written_gets_one_line(tuning_file, capsys, monkeypatch):
    tuning_file.touch()
    monkeypatch.setenv("FMHA_NATIVE_TUNING", str(tuning_file / "below"))
    assert main(SMALL) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert str(tuning_file) in line
