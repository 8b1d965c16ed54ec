"""Each way in which a model has differed from "eager", and the sweep that looks for more."""

import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

sys.path.append(str(Path(__file__).parents[2]))

from fmha_native.torch import register_transformers  # noqa: E402
from tools.transformers_sweep import compare as sweep  # noqa: E402
from tools.transformers_sweep.__main__ import main  # noqa: E402
from tools.transformers_sweep.watch import FAULTS  # noqa: E402


@pytest.fixture(autouse=True)
def _registered():
    register_transformers()


def compare(model_type, **options):
    if model_type not in transformers.CONFIG_MAPPING:
        pytest.skip(f"transformers {transformers.__version__} has no {model_type}")
    return sweep.compare(model_type, **options)


@pytest.mark.parametrize(
    "model_type",
    [
        pytest.param("deepseek_v4", id="deepseek_v4 extends the mask"),
        pytest.param("bigbird_pegasus", id="bigbird_pegasus adds the mask to its own scores"),
        pytest.param("phi4_multimodal_vision", id="an encoder is flagged as causal"),
        pytest.param("moshi_depth", id="a decoder makes no mask unless it is padded"),
        pytest.param("mllama", id="cross-attention has no flag"),
        pytest.param("blt_patcher", id="rows that see no key are used"),
    ],
)
def test_models_match(model_type):
    report = compare(model_type, with_variants=False)
    assert (report.verdict, report.notes) == (sweep.MATCH, [])


@pytest.mark.parametrize("model_type", ["gemma", "clip_text_model"])
def test_options_that_set_masks_and_flags_at_odds(model_type):
    report = compare(model_type)
    assert (report.verdict, report.notes) == (sweep.MATCH, [])


@pytest.mark.parametrize(
    ("model_type", "reason"),
    [
        ("data2vec-vision", "Data2VecVisionModel takes the attention of"),
        ("minimax_m3_vl_text", "passes block_indices="),
        ("nemotron_asr_streaming_encoder", "takes every mask for booleans"),
        ("mpt", "modeling_mpt does not use"),
    ],
)
def test_models_are_refused_by_name(model_type, reason):
    report = compare(model_type, with_variants=False)
    assert report.verdict == sweep.REFUSED
    assert reason in report.notes[0]


def test_a_model_that_never_calls_us_is_counted_apart():
    assert compare("deberta", with_variants=False).verdict == sweep.OWN_ATTENTION


@pytest.mark.parametrize("fault", FAULTS)
def test_the_sweep_finds_a_planted_fault(fault):
    assert compare("llama", fault=fault, with_variants=False).verdict == sweep.DIFFERS


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("plant", "status"), [([], 0), (["--plant", "mask"], 1)])
def test_the_sweeps_exit_status(capsys, plant, status):
    assert main(["distilbert", "--no-variants", *plant]) == status
    assert f"{status} differs" in capsys.readouterr().out
