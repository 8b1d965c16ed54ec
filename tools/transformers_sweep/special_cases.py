"""What the general rules for small configurations and their inputs cannot guess."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import randint, randn

_ROPE = {"rope_type": "default", "rope_theta": 1e4}
_ONE_FULL_LAYER = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
_SPARSE_MINIMAX = {
    "num_hidden_layers": 2,
    "sparse_attention_config": {"sparse_attention_freq": [0, 1]},
}
_TWO_SHARED = ["mamba", "hybrid", "hybrid"]
_SMALL_HIERA = {
    "image_size": [128, 128],
    "blocks_per_stage": [1, 1, 2, 1],
    "global_attention_blocks": [3],
}
_SMALL_SAM2 = {"backbone_feature_sizes": [[32, 32], [16, 16], [8, 8]]}

# Given to the configuration's constructor, before anything is shrunk.
ARGUMENTS: dict[str, dict[str, Any]] = {
    "minimax_m3_vl": {"text_config": _SPARSE_MINIMAX},
    "minimax_m3_vl_text": _SPARSE_MINIMAX,
    "gemma4_assistant": {
        "text_config": {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}
    },
}

# Applied last, to every part of that model type.
SETTINGS: dict[str, dict[str, Any]] = {
    "bailing_hybrid": {"n_group": 1, "num_expert_group": 1},
    "bamba": {"attn_layer_indices": [1], "num_hidden_layers": 2},
    "blt": {"encoder_hash_byte_group_vocab": 50},
    "cohere_compass_text": {
        "rope_parameters": {
            kind: _ROPE | {"mrope_section": [2, 2, 4]}
            for kind in ("full_attention", "sliding_attention")
        }
    },
    "dbrx": {
        "attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 64},
    },
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense"] * 2, "num_hidden_layers": 2},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1},
    "esm": {"pad_token_id": 1, "mask_token_id": 2},
    "granitemoehybrid": _ONE_FULL_LAYER,
    "diffusion_gemma_text": {"moe_intermediate_size": 64, "num_experts": 4, "top_k_experts": 2},
    "granite4_vision": {"deepstack_layer_map": [[0, 0]], "downsample_rate": "1/2"},
    "kolibri1_1": {"index_layers": None, "kv_source_layers": None, "index_num_heads": 1},
    "mistral_large4_text": {"kv_source_layers": None},
    "phi4_multimodal_audio": {"input_size": 64},
    "qwen3_omni_moe": {"talker_config": {"spatial_merge_size": 2}},
    "lfm2_moe": {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]},
    "llama4_vision_model": {"intermediate_size": 256, "projector_input_dim": 64}
    | {"projector_output_dim": 64, "vision_output_dim": 64},
    "mamba2": {"num_heads": 8, "head_dim": 16, "chunk_size": 16},
    "minimax_m3_vl_text": {"index_block_size": 4, "index_n_heads": 1, "num_key_value_heads": 1},
    "mllama_text_model": {"cross_attention_layers": [1]},
    "mllama_vision_model": {"intermediate_layers_indices": [0], "vision_output_dim": 128},
    "moonshine_streaming": {"num_key_value_heads": 4},
    "perceiver": {"d_latents": 64, "num_latents": 8, "num_self_attends_per_block": 1},
    "pix2struct_text_model": {"initializer_range": 0.02},
    "qwen2_5_omni_dit": {
        "mel_dim": 8,
        "enc_dim": 8,
        "enc_emb_dim": 8,
        "enc_channels": [8] * 4 + [24],
    },
    "qwen3_omni_moe_talker_text": {"shared_expert_intermediate_size": 64},
    "qwen4_exp_text": {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 16}
    | {"indexer_budget": 8, "indexer_compress_ratio": 2},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"], "lru_width": 64},
    "sam2": {"prompt_encoder_config": {"image_size": 128}},
    "sam2_video": {"prompt_encoder_config": {"image_size": 128}, "image_size": 128},
    "step3p5": {"sliding_window": 8},
    "swin2sr": {"image_size": 16},
    **{f"t5gemma2_{part}": {"dropout_rate": 0.0} for part in ("text", "encoder", "decoder")},
    "vjepa2": {"crop_size": 32, "frames_per_clip": 4, "pred_num_hidden_layers": 1},
    "xclip_vision_model": {"num_frames": 2},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"num_hidden_layers": 3, "layers_block_type": _TWO_SHARED, "attention_head_dim": 32}
    | {"attention_hidden_size": 128},
    "zamba2": {"num_hidden_layers": 3, "layers_block_type": _TWO_SHARED, "attention_head_dim": 32}
    | {"attention_hidden_size": 128, "hybrid_layer_ids": [1, 2], "chunk_size": 16},
    "sam3_vision_model": {"backbone_feature_sizes": [[16, 16], [8, 8], [4, 4]]},
    "sam2_hiera_det_model": _SMALL_HIERA,
    "sam2_vision_model": _SMALL_SAM2,
}


def _tokens(*shape: int) -> torch.Tensor:
    return randint(4, 30, shape)


# By the name of the model's class, these are added to each guess at its inputs.
INPUTS: dict[str, Callable[[], dict[str, Any]]] = {
    "DecisionTransformerModel": lambda: {
        "states": randn(2, 9, 17),
        "actions": randn(2, 9, 4),
        "returns_to_go": randn(2, 9, 1),
        "timesteps": _tokens(2, 9),
        "attention_mask": (torch.arange(9) < torch.tensor([[9], [6]])).long(),
    },
    "DiaDecoder": lambda: {
        "input_ids": _tokens(2, 24, 9),
        "encoder_hidden_states": randn(2, 7, 64),
    },
    "IdeficsForVisionText2Text": lambda: {"image_attention_mask": randint(0, 2, (2, 24, 2))},
    "KyutaiSpeechToTextModel": lambda: {"input_ids": _tokens(2, 24, 33)},
    "MuseGlimmerAssistantModel": lambda: {"context_hidden_states": randn(2, 24, 320)},
    "PI05ActionExpertModel": lambda: {"timestep_embeds": randn(2, 64)},
    "BltForCausalLM": lambda: {"use_cache": False},
    "LxmertModel": lambda: {"visual_feats": randn(2, 5, 2048), "visual_pos": randn(2, 5, 4)},
    "Molmo2Adapter": lambda: {"pooled_patches_idx": randint(-1, 24, (6, 4))},
    "Molmo3Adapter": lambda: {"pooled_patches_idx": randint(-1, 24, (6, 4))},
    "MoshiDepthDecoder": lambda: {
        "input_ids": _tokens(2, 6),
        "last_hidden_state": randn(2, 6, 4096),
    },
    "NeuCodecModel": lambda: {
        "input_values": randn(2, 1, 6400),
        "input_features": randn(2, 20, 160),
    },
    "Qwen2_5OmniToken2WavDiTModel": lambda: {
        "hidden_states": randn(1, 60, 8),
        "condition_vector": randn(1, 60, 8),
        "speaker_embedding": randn(1, 60, 8),
        "quantized_code": _tokens(1, 30),
        "time_step": torch.tensor(0.5),
    },
    "VoxtralRealtimeTextModel": lambda: {"t_cond": randn(1, 1, 64)},
    "Xcodec2Model": lambda: {
        "input_values": randn(2, 1, 6400),
        "input_features": randn(2, 20, 160),
    },
}
