"""`tune`, and what later calls make of its file."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

import fmha_native as fm
from fmha_native import _tuning
from fmha_native._binding.rankings import forget_rankings

from .helpers import append_operands, backward_operands, normal, operands, run_python

CALL = "fm.explain(*[normal(2, 4, 8, 16)] * 3)"


def qkv(rows=100, keys=200, batch=3, heads=2, dim=32, dtype=np.float32):
    return [normal(batch, heads, n, dim, dtype=dtype) for n in (rows, keys, keys)]


def pin_the_least_promising(*arrays, function=fm.attention, **options):
    last = function.explain(*arrays, **options).alternatives[-1]
    assert [timing.kernel for timing in function.tune(*arrays, **options, kernel=last)] == [last]
    return last


def warnings_and_choice(**variables):
    """Of a new process, which makes calls of two classes."""
    code = f"""
    import json, warnings
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        for _ in range(2):
            fm.attention(*[normal(1, 1, 3, 8)] * 3)
            choice = {CALL}
    print(json.dumps([[str(warning.message) for warning in heard], choice.kernel, choice.tuned]))
    """
    return json.loads(run_python(code, **variables))


def test_every_accepting_kernel_is_timed_and_the_fastest_is_used(tuning_file):
    before = fm.explain(*qkv())
    timings = fm.tune(*qkv())
    kernels, seconds = zip(*timings, strict=True)
    assert sorted(kernels) == sorted([before.kernel, *before.alternatives])
    assert seconds == tuple(sorted(seconds))
    assert seconds[0] > 0
    after = fm.explain(*qkv())
    assert (after.kernel, *after.alternatives) == kernels
    assert (before.tuned, after.tuned) == (False, True)
    assert "as tuned" in str(after)
    assert "as tuned" not in str(before)


def test_a_batch_invariant_call_is_neither_tuned_nor_led_by_a_ranking(tuning_file):
    with pytest.raises(ValueError, match="batch_invariant is never tuned"):
        fm.tune(*qkv(), batch_invariant=True)
    assert not tuning_file.exists()
    before = fm.explain(*qkv(), batch_invariant=True)
    pin_the_least_promising(*qkv())
    stored = tuning_file.read_text()
    assert ' batch"' in stored
    tuning_file.write_text(stored.replace(' batch"', ' batch batch_invariant"'))
    forget_rankings()
    after = fm.explain(*qkv(), batch_invariant=True)
    assert (after.kernel, after.tuned) == (before.kernel, False)


def test_a_slow_first_launch_and_a_stall_do_not_decide(tuning_file, monkeypatch):
    choice = fm.explain(*qkv())
    kernels = [choice.kernel, *choice.alternatives]
    runs = {kernel: count() for kernel in kernels}

    def timed(*_, kernel, **options):
        turn = next(runs[kernel])
        if kernel == kernels[-1]:
            return None, 0.05 if turn in (0, 1, 4) else 1e-4
        return None, 10.0 if kernel == kernels[0] else 2e-4

    monkeypatch.setattr(_tuning, "timed", timed)
    timings = fm.tune(*qkv())
    assert (timings[0], timings[-1]) == ((kernels[-1], 1e-4), (kernels[0], 10.0))
    assert next(runs[kernels[0]]) == 1


@pytest.mark.parametrize("options", [{}, {"kv_eff_lens": [200, 150, 9]}], ids=["plain", "lengths"])
def test_calls_plans_and_other_threads_run_the_tuned_kernel(tuning_file, options):
    arrays = qkv()
    with ThreadPoolExecutor(1) as other:
        before = other.submit(fm.attention, *arrays, **options).result()
        early_plan = fm.plan(*arrays, **options)
        assert np.array_equal(fm.attention(*arrays, **options), before)
        kernel = pin_the_least_promising(*arrays, **options)
        expected = fm.attention(*arrays, **options, kernel=kernel)
        assert not np.array_equal(expected, before)
        assert np.array_equal(other.submit(fm.attention, *arrays, **options).result(), expected)
    assert np.array_equal(fm.attention(*arrays, **options), expected)
    assert fm.plan(*arrays, **options).kernel == kernel
    assert np.array_equal(early_plan(*arrays, **options), before)
    assert not fm.explain(*arrays, **options, kernel=early_plan.kernel).tuned


@pytest.mark.parametrize(
    ("shape", "options", "shares"),
    [
        ({"rows": 65, "keys": 256, "batch": 4}, {}, True),
        ({}, {"return_lse": True, "scale": 0.5}, True),
        ({"rows": 64}, {}, False),
        ({"keys": 257}, {}, False),
        ({"batch": 5}, {}, False),
        ({"heads": 1}, {}, False),
        ({"dim": 31}, {}, False),
        ({"dtype": np.float16}, {}, False),
        ({}, {"causal": True}, False),
    ],
)
def test_the_class_of_a_call(tuning_file, shape, options, shares):
    kernel = pin_the_least_promising(*qkv())
    choice = fm.explain(*qkv(**shape), **options)
    assert (choice.tuned, choice.kernel == kernel) == (shares, shares)


def test_every_operation_can_be_tuned(tuning_file):
    out, lse = fm.attention(**operands(), return_lse=True)
    calls = {
        fm.attention_backward: backward_operands(),
        fm.matmul: {"a": normal(5, 7), "b": normal(7, 3)},
        fm.merge: {"outs": [out, out], "lses": [lse, lse]},
        fm.append: append_operands(),
    }
    for function, call in calls.items():
        assert not function.explain(**call).tuned
        fastest = function.tune(**call)[0].kernel
        assert (function.explain(**call).kernel, function.explain(**call).tuned) == (fastest, True)
    assert not fm.explain(**operands()).tuned


def test_a_call_that_cannot_be_timed_stores_nothing(tuning_file):
    q, k, v = qkv()
    with pytest.raises(ValueError, match="no result may overwrite an input"):
        fm.merge.tune([q, q + 1], [q[..., 0] + 0] * 2, out=q)
    assert np.array_equal(q, qkv()[0])
    with pytest.raises(ValueError, match="nothing to time"):
        fm.tune(q[:, :, :0], k, v)
    with pytest.raises(TypeError, match="casual"):
        fm.tune(q, k, v, casual=True)
    with pytest.raises(fm.UnsupportedError):
        fm.tune(q, k, v, kernel=fm.explain(*qkv(dtype=np.float16)).kernel)
    assert not tuning_file.exists()


@pytest.fixture
def stored(tuning_file):
    """The file's contents, once CALL has been pinned to a kernel that it would not get."""
    pin_the_least_promising(*[normal(2, 4, 8, 16)] * 3)
    return json.loads(tuning_file.read_text())


def test_format_1(stored, tuning_file):
    """Every later release must read this."""
    (entry,) = stored["entries"]
    assert stored == {"format": 1, "entries": [entry]}
    assert entry.keys() == {"device", "class", "kernels"}
    assert entry["device"].endswith(f" ({fm.devices()[0].arch})")
    q, pool = normal(4, 5, 16, dtype=np.float16), normal(9, 2, 3, 16, dtype=np.float16)
    pages = {"page_table": np.arange(9).reshape(3, 3), "kv_eff_lens": [9, 2, 4]}
    fm.tune(q, pool, pool, **pages, seqstart_q=[0, 3, 4, 5], window=(2, 0), softcap=9)
    fm.attention_backward.tune(**backward_operands(causal=True))
    fm.matmul.tune(normal(5, 17), normal(17, 3))
    fm.append.tune(**append_operands())
    assert [entry["class"] for entry in json.loads(tuning_file.read_text())["entries"]] == [
        "append k=float32 v=float32 rows=16 D=16 batch",
        "attention q=float16 k=float16 B=4 Hq=4 Hk=2 Sq=4 Sk=16 D=16 Dv=16 span=4 page=3"
        " group eff_lens window softcap paged",
        "attention q=float32 k=float32 B=2 Hq=4 Hk=4 Sq=8 Sk=8 D=16 Dv=16 batch",
        "attention_backward q=float32 k=float32 B=2 Hq=4 Hk=2 Sq=8 Sk=8 D=16 Dv=12"
        " batch causal deterministic",
        "matmul a=float32 b=float32 M=8 K=32 N=4",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_later_process_uses_the_file(stored, tuning_file, encoding):
    tuning_file.write_text(tuning_file.read_text(), encoding, newline="\r\n")
    assert warnings_and_choice() == [[], stored["entries"][0]["kernels"][0], True]


def test_the_default_file_is_in_the_cache_folder(tmp_path):
    code = "fm.tune(*[normal(2, 4, 8, 16)] * 3)"
    run_python(code, FMHA_NATIVE_TUNING="", XDG_CACHE_HOME=str(tmp_path / "x"))
    run_python(code, FMHA_NATIVE_TUNING="", XDG_CACHE_HOME="", HOME=str(tmp_path))
    found = sorted(str(x.relative_to(tmp_path)) for x in tmp_path.rglob("*.json"))
    assert found == [".cache/fmha_native/tuning.json", "x/fmha_native/tuning.json"]


def test_no_call_tunes_by_itself(tuning_file):
    assert warnings_and_choice()[::2] == [[], False]
    assert list(tuning_file.parent.iterdir()) == []


def test_another_model_of_device_is_left_alone(stored, tuning_file):
    stored["entries"][0]["device"] = "another (avx2)"
    tuning_file.write_text(json.dumps(stored))
    assert warnings_and_choice()[::2] == [[], False]
    fm.tune(*qkv())
    assert stored["entries"][0] in json.loads(tuning_file.read_text())["entries"]


def test_a_kernel_that_was_never_timed_is_not_displaced(stored, tuning_file):
    _, default, _ = warnings_and_choice(FMHA_NATIVE_TUNING=os.devnull)
    stored["entries"][0]["kernels"].remove(default)
    tuning_file.write_text(json.dumps(stored))
    assert warnings_and_choice() == [[], default, False]


def test_a_ranked_kernel_that_declines_gives_way_to_the_next(stored, tuning_file):
    kernels = stored["entries"][0]["kernels"]
    kernels[:0] = [fm.explain(*qkv(dtype=np.float16)).kernel, "cpu_gone"]
    tuning_file.write_text(json.dumps(stored))
    assert warnings_and_choice() == [[], kernels[2], True]


DAMAGE = {
    "cut short": (lambda text: text[:-20], "is ignored: "),
    "not text": (lambda text: b"\x80\x81" * 9, "is ignored: "),
    "deep": (lambda text: b"[" * 10**6, "is ignored: "),
    "not ours": (lambda text: b"[1, 2]", 'lacks a "format"'),
    "an entry": (lambda text: text.replace(b'"kernels"', b'"k"'), "an entry lacks"),
    "later": (lambda text: text.replace(b'"format": 1', b'"format": 2'), "has format 2"),
    "stale": (lambda text: text.replace(b'"cpu_', b'"old_'), "is stale: old_"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_bad_file_is_ignored_with_one_warning_and_is_not_lost(stored, tuning_file, kind):
    spoil, words = DAMAGE[kind]
    tuning_file.write_bytes(spoilt := spoil(tuning_file.read_bytes()))
    (warning,), _, tuned = warnings_and_choice()
    assert words in warning
    assert str(tuning_file) in warning
    assert not tuned
    run_python("fm.tune(*[normal(2, 4, 8, 16)] * 3)")
    assert warnings_and_choice()[::2] == [[], True]
    assert kind == "stale" or tuning_file.with_suffix(".json.old").read_bytes() == spoilt


def test_several_stale_entries_give_one_warning(stored, tuning_file):
    fm.tune(*[normal(1, 1, 3, 8)] * 3)
    tuning_file.write_text(tuning_file.read_text().replace('"cpu_', '"old_'))
    assert len(warnings_and_choice()[0]) == 1


def test_a_warning_that_is_made_an_error_fails_one_call(tuning_file):
    tuning_file.write_text("{")
    code = f"""
    import warnings
    warnings.simplefilter("error")
    try:
        {CALL}
    except RuntimeWarning:
        print({CALL}.tuned)
    """
    assert run_python(code) == "False"


def test_a_place_that_cannot_hold_the_file_is_refused_before_timing(tuning_file, monkeypatch):
    monkeypatch.setattr(_tuning, "timed", None)
    tuning_file.write_text("")
    for place, error in (tuning_file.parent, ValueError), (tuning_file / "below", OSError):
        monkeypatch.setenv("FMHA_NATIVE_TUNING", str(place))
        with pytest.raises(error, match=tuning_file.parent.name):
            fm.tune(*qkv())


@pytest.mark.parametrize("name", ["", "tuning.json", "tuning.json.lock"])
def test_what_may_not_be_written_is_refused_before_timing(stored, tuning_file, monkeypatch, name):
    forbidden = tuning_file.parent / name
    monkeypatch.setattr(_tuning, "timed", None)
    monkeypatch.setattr(os, "access", lambda path, _: path != forbidden)  # root may write anything
    with pytest.raises(PermissionError, match=f"{forbidden};"):
        fm.tune(*qkv())


def test_calls_need_neither_a_home_nor_a_working_folder(tmp_path):
    code = f"""
    os.chdir({str(tmp_path)!r})
    try:
        fm.tune(*[normal(2, 4, 8, 16)] * 3)
    except ValueError as error:
        print(error)
    """
    assert "no home folder" in run_python(code, FMHA_NATIVE_TUNING="~no-such-user/t.json")
    code = f"os.chdir({str(tmp_path)!r}); os.rmdir(os.getcwd()); print({CALL}.tuned)"
    assert run_python(code, FMHA_NATIVE_TUNING="t.json") == "False"


def test_a_child_that_is_forked_meanwhile_does_not_keep_the_lock(tuning_file):
    code = """
    import fcntl
    from fmha_native import _tuning_file
    path = _tuning_file.writable_path()
    until_parent_ends, held_open = os.pipe()
    with _tuning_file._turn_at(path):
        if os.fork() == 0:
            os.close(held_open)
            os._exit(len(os.read(until_parent_ends, 1)))
    fcntl.flock(open(f"{path}.lock"), fcntl.LOCK_EX | fcntl.LOCK_NB)
    print("free")
    """
    assert run_python(code) == "free"


def test_processes_that_tune_at_once_lose_nothing(tuning_file):
    code = """
    from fmha_native import _tuning_file
    path = _tuning_file.writable_path()
    for n in range(60):
        _tuning_file.store(path, (str(os.getpid()), str(n)), ["kernel"] * 20)
        assert len(_tuning_file._read(str(path))) > n
    """
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_python, [code] * 4))
    assert len(json.loads(tuning_file.read_text())["entries"]) == 4 * 60
