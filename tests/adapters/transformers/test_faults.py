"""Each way in which a model has differed from "eager", and the sweep that looks for more."""

import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

sys.path.append(str(Path(__file__).parents[3]))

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


def tiny(model_type, **options):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 50}
    config = transformers.AutoConfig.for_model(model_type, **sizes, **options)
    config.initializer_range = config.init_std = 0.2
    torch.manual_seed(0)
    return transformers.AutoModel.from_config(config).eval()


def assert_like_eager(model, run):
    results = []
    for name in "fmha_native", "eager":
        model.set_attn_implementation(name)
        with torch.no_grad():
            results.append(run(model))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


TOKENS = torch.arange(40).view(2, 20) + 4


@pytest.mark.parametrize(
    ("model_type", "compiled"), [("bert", False), ("bert", True), ("bart", False)]
)
def test_a_source_that_is_all_padding(model_type, compiled):
    mask = torch.tensor([[0], [1]]).expand_as(TOKENS)

    def run(model):
        model = torch.compile(model, backend="eager", fullgraph=True) if compiled else model
        return model(TOKENS, attention_mask=mask).last_hidden_state

    assert_like_eager(tiny(model_type), run)


@pytest.mark.parametrize("model_type", ["bert", "llama"])
@pytest.mark.parametrize("is_causal", [False, True])
def test_is_causal_as_an_option(model_type, is_causal):
    assert_like_eager(tiny(model_type, is_causal=is_causal), lambda m: m(TOKENS)[0])
    assert_like_eager(tiny(model_type), lambda m: m(TOKENS, is_causal=is_causal)[0])


@pytest.mark.parametrize(
    ("model_type", "options", "length"),
    [("bert", {}, 20), ("llama", {"num_key_value_heads": 2}, 1100)],
)
def test_output_attentions(model_type, options, length):
    def run(model):
        outputs = model(torch.arange(length)[None] % 50, output_attentions=True)
        assert len(outputs.attentions) == 2
        return outputs.last_hidden_state, outputs.attentions

    assert_like_eager(tiny(model_type, intermediate_size=32, **options), run)


def test_the_first_call_may_come_after_the_main_thread_has_ended():
    program = """if True:
    import threading, torch, transformers, fmha_native.torch
    fmha_native.torch.register_transformers()
    config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=2, vocab_size=9)
    model = transformers.AutoModel.from_config(config, attn_implementation="fmha_native").eval()

    @torch.no_grad()
    def serve():
        threading.main_thread().join()
        print(model(torch.arange(9)[None])[0].shape[1])

    threading.Thread(target=serve).start()
    """
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout == "9\n", run.stderr
