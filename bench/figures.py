"""The manual's tables: which saved cases make each row, and what they are set beside."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Row:
    label: str
    cases: str  # a regular expression for the start of "FILE::TEST[ID]", without the "test_"s
    beside: str
    rival: str | None = None  # a peer or a yardstick; by default each case's fastest peer
    unit: Literal["flops", "bytes", "seconds"] = "flops"
    headline: str | None = None  # its label in the README


MACHINES = {"h100": "H100", "zen5": "2 Zen 5 cores", "xeon": "16 Xeon cores"}
_ALL_FOUR = "FA3, FA4, cuDNN, FA2"
_CPU_PEERS = "torch, OpenVINO, ONNX Runtime, NumPy"
_BF16_PEERS = "torch, OpenVINO"
_FLEX = "FlexAttention"

# fmt: off
_H100 = {
    "prefill": [
        Row("Dense", r"cuda::dense", _ALL_FOUR, headline="Prefill, 18 dense shapes"),
        Row("The same", r"cuda::dense", "cuDNN", "cuDNN"),
        Row("Scores with a standard deviation of 3", r"cuda::wide_scores.*-3\]", _ALL_FOUR),
        Row("The same, of 6", r"cuda::wide_scores.*-6\]", _ALL_FOUR,
            headline="Prefill, widely spread scores"),
        Row("48 packed sequences of 16 to 4,096 tokens", r"cuda::ragged", "FA3, FA4, FA2",
            headline="Prefill, packed (varlen)"),
        Row("A window of 1,024 keys in 8,192", r"cuda::window$", f"FA4, {_FLEX}"),
        Row("The same as a boolean `mask`", r"cuda::window_as_mask", "torch"),
        Row("fp8, at D of 128 and 256", r"cuda_serving::fp8_prefill", "FA3",
            headline="Prefill in fp8"),
        Row("The same", r"cuda_serving::fp8_prefill", "our bfloat16", "bfloat16"),
        Row("The `sm80` library, on this card", r"cuda_portable::sm80", "FA2"),
    ],
    "training": [
        Row("Backward, dense", r"cuda_training::backward\[d\d", "FA4, cuDNN",
            headline="Backward, 18 dense shapes"),
        Row("The same with `deterministic=True`", r"cuda_training::deterministic",
            "FA4's deterministic mode"),
        Row("Backward, short, odd and grouped shapes", r"cuda_training::backward\[[^d]",
            "FA4, cuDNN"),
        Row("Backward, packed; a window", r"cuda_training::irregular", "FA4"),
        Row("Backward in the `sm80` library", r"cuda_training::sm80", "FA2"),
        Row("Both passes with dropout", r"cuda_training::dropout", "torch"),
        Row("Both passes with a bias and its gradient", r"cuda_training::bias", "torch"),
    ],
    "serving": [
        Row("Decode", r"cuda_decode::decode", "FA3, cuDNN, FA2", unit="bytes",
            headline="Decode, 7 shapes"),
        Row("Decode with 5 to 7 query heads to a KV head", r"cuda_serving::odd_group", "cuDNN"),
        Row("Latent (MLA) decode, with pages and without for us", r"cuda_serving::latent",
            "FA3", headline="Latent (MLA) decode"),
        Row("Decode in pages of 16", r"cuda_decode::paged", "our call without pages", unit="bytes"),
        Row("Prefill in pages of 16", r"cuda_serving::paged_prefill.*-16\]",
            "our call without pages", "contiguous calls"),
        Row("The same in pages of 1", r"cuda_serving::paged_prefill.*-1\]",
            "our call without pages", "contiguous calls"),
        Row("Mixed and uneven batches in pages of 16", r"cuda_serving::uneven",
            "our separate calls", "contiguous calls"),
        Row("Decode over an fp8 cache", r"cuda_serving::eight_bit_cache\[\d+x1x.*float8",
            "our bfloat16", "bfloat16"),
        Row("The same over int8, with a scale for each token",
            r"cuda_serving::eight_bit_cache\[\d+x1x.*int8", "our bfloat16", "bfloat16"),
        Row("Prefill with a 16-bit q over those caches", r"cuda_serving::eight_bit_cache\[4x4096",
            "our bfloat16", "bfloat16"),
        Row("`batch_invariant`: mixed batches, prefill and decode",
            r"cuda_serving::batch_invariant\[", "our call without it", "usual"),
        Row("The same for fp8 prefill, and an fp8 latent cache",
            r"cuda_serving::batch_invariant_that", "our call without it", "usual"),
        Row("`append` of 32 tokens with rotary, by the host's clock", r"cuda_serving::append\[host",
            "eager torch", unit="seconds"),
        Row("`merge` of 2 GiB", r"cuda_merge::", "a copy", "copy", "bytes"),
    ],
    "layers": [
        Row("Few query tiles over many keys", r"cuda_zoo::layer\[few_tiles", "torch"),
        Row("Sequences of 16 to 256", r"cuda_zoo::layer\[short-", "torch"),
        Row("Head dims of 16 to 160", r"cuda_zoo::layer\[head_dims", "torch"),
        Row("Head dims of 36, 50, 63 and 100", r"cuda_zoo::layer\[odd_head", "torch"),
        Row("Head dims of 300 to 576, with decode", r"cuda_zoo::layer\[wide", "torch"),
        Row("float32", r"cuda_zoo::layer\[float32", "torch"),
        Row("A bias that the batch shares", r"cuda_zoo::layer\[shared_bias", "torch"),
        Row("ALiBi", r"cuda_zoo::layer\[alibi", "torch"),
        Row("Softcap", r"cuda_zoo::layer\[softcap", "our call without it", "our plain call"),
        Row("Decode over 200 to 900 keys", r"cuda_zoo::layer\[short_c", "torch", unit="seconds"),
        Row("Decode with a padding mask", r"cuda_zoo::layer\[padded", "torch", unit="seconds"),
        Row("`matmul`", r"cuda_zoo::long_product|cuda::matmul\[4096", "torch"),
    ],
    "sparse": [
        Row("Documents; leading keys and a window", r"cuda_sparse::mask.*(docu|lead).*forward",
            _FLEX),
        Row("The same, backward", r"cuda_sparse::mask.*(docu|lead).*backward", _FLEX),
        Row("Documents, each pass", r"cuda_sparse::mask.*docu", "our packed call", "packed"),
        Row("11% and 25% of the blocks", r"cuda_sparse::mask.*blocks-forward", _FLEX),
        Row("The same, backward", r"cuda_sparse::mask.*blocks-backward", _FLEX),
        Row("13 x 13 neighbourhoods, which fill no tile, each pass",
            r"cuda_sparse::mask\[neigh", _FLEX),
        Row("A tree of drafts", r"cuda_sparse::tree", "our `causal` call", "causal"),
        Row("Decode that sees 4k of 64k keys", r"cuda_sparse::decode", "our call on those alone",
            "gathered"),
        Row("512k and 1M tokens", r"cuda_sparse::(a_million|backward_with)",
            "our speed at an eighth of that", "an eighth"),
    ],
    "models": [
        Row("Training on 32k tokens of packed documents", r"cuda_models::training\[packed",
            "FA4", "FA4", "seconds", "Whole model: a packed training step"),
        Row("The same", r"cuda_models::training\[packed", "sdpa", "sdpa", "seconds"),
        Row("Training on eight padded rows of 4k", r"cuda_models::training\[padded",
            "FA4", "FA4", "seconds"),
        Row("The same", r"cuda_models::training\[padded", "sdpa", "sdpa", "seconds"),
        Row("A compiled decode step of 32 sequences, in a static cache of 1,024",
            r"cuda_models::decode\[1024", "sdpa", None, "seconds",
            "Whole model: a compiled decode step"),
        Row("The same in a cache of 4,096", r"cuda_models::decode\[4096", "sdpa", unit="seconds"),
        Row("JAX's `dot_product_attention`, both passes", r"jax::on_gpu", "JAX's cuDNN"),
    ],
    "host": [
        Row("`fm.attention` on tensors", r"cuda::host_time", "torch", unit="seconds"),
        Row("Our `scaled_dot_product_attention`", r"drop_in::host_time\[cuda-(?!rec)", "torch",
            unit="seconds"),
        Row("The same, recorded for autograd", r"drop_in::host_time\[cuda-rec", "torch",
            unit="seconds"),
        Row("NumPy in and out, 10 to 100 MB an array", r"transfers::(large\[pageable|pageable)",
            "uploading the inputs alone", "bus", "bytes"),
        Row("The same from `pinned_empty` arrays", r"transfers::large\[pinned",
            "uploading the inputs alone", "bus", "bytes"),
        Row("A decode step from NumPy, over a `to_device` cache", r"transfers::decode_step\[plain",
            "its kernels alone", "kernels", "seconds"),
    ],
}
_ZEN5 = {
    "forward": [
        Row("Dense, float32", r"cpu::dense.*-float32", _CPU_PEERS,
            headline="Prefill in float32"),
        Row("The same, with us and torch held to AVX2", r"cpu_variants::avx2\[(?!decode)", "torch"),
        Row("Dense, float16", r"cpu::dense.*-float16", "the four, in float32 too"),
        Row("Dense, bfloat16", r"cpu::dense.*-bfloat16", _BF16_PEERS),
        Row("Decode, float32", r"cpu::decode\[float32", _CPU_PEERS, unit="bytes",
            headline="Decode in float32"),
        Row("Packed sequences, float32", r"cpu::irregular\[ragged-float32", "the four"),
        Row("A window; a sparse mask, float32", r"cpu::irregular\[(win|spa).*-float32", "the four"),
        Row("Layers of real models, float32", r"cpu_zoo::layer\[(?!softcap|padded).*-float32",
            "the four"),
        Row("The smallest call", r"cpu::overhead\[call-float32", "the four", unit="seconds"),
        Row("The same through `plan`", r"cpu::overhead\[plan-float32", "the four", unit="seconds"),
        Row("`matmul`, float32", r"(cpu::matmul|cpu_zoo::long_product).*-float32", "NumPy"),
    ],
    "more": [
        Row("Both passes, dense, float32", r"cpu_training::plain\[(?!dec|rag|win|spa).*-float32",
            "torch"),
        Row("The same in bfloat16", r"cpu_training::plain\[(?!dec|rag|win|spa).*-bf", "torch"),
        Row("Both passes with dropout", r"cpu_training::dropout", "torch"),
        Row("Documents, leading keys and blocks", r"cpu_sparse::forward\[(?!neigh)", _FLEX),
        Row("The same, each pass", r"cpu_sparse::(for|back)ward\[(?!neigh)",
            "our unmasked speed", "dense"),
        Row("13 x 13 neighbourhoods, each pass", r"cpu_sparse::(for|back)ward\[neigh",
            "our unmasked speed", "dense"),
        Row("A band over 512k tokens", r"cpu_sparse::a_band", "our speed at an eighth of that",
            "an eighth"),
        Row("Decode over an 8-bit cache", r"cpu_serving::eight_bit", "our bfloat16",
            "bfloat16 cache", "bytes"),
        Row("`batch_invariant`", r"cpu_serving::batch_invariant", "our call without it",
            "without the option"),
        Row("`merge` of 512 MiB", r"cpu_merge::", "a copy", "copy", "bytes"),
    ],
    "frameworks": [
        Row("SmolLM2-135M: prefill of two rows of 2,048 tokens, one padded",
            r"transformers::llama\[prefill", "sdpa", None, "seconds", "Whole model: prefill"),
        Row("The same: a decode step", r"transformers::llama\[decode", "sdpa", None, "seconds",
            "Whole model: a decode step"),
        Row("JAX's `dot_product_attention`", r"jax::on_cpu", "XLA"),
        Row("Our `scaled_dot_product_attention`, on two tokens", r"drop_in::host_time\[cpu-(?!rec)",
            "torch", unit="seconds"),
        Row("The same, recorded for autograd", r"drop_in::host_time\[cpu-rec", "torch",
            unit="seconds"),
    ],
}
_XEON = {
    "forward": [
        Row("Dense, float32", r"cpu::dense.*-float32", _CPU_PEERS),
        Row("Dense, bfloat16 on AMX", r"cpu::dense.*-bfloat16", _BF16_PEERS,
            headline="Prefill in bfloat16"),
        Row("Decode, float32", r"cpu::decode\[float32", "the four", unit="bytes"),
        Row("Decode, bfloat16", r"cpu::decode\[bfloat16", _BF16_PEERS, unit="bytes"),
    ],
}
# fmt: on
TABLES = {"h100": _H100, "zen5": _ZEN5, "xeon": _XEON}
# A bar for each of a machine's cases.
CHARTS = {
    "h100_forward": ("h100", r"cuda::dense"),
    "h100_backward": ("h100", r"cuda_training::backward\[d\d"),
    "zen5_forward": ("zen5", r"cpu::dense"),
}
