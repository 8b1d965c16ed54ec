import pytest
import torch
import transformers

TINY = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.3,
    "pad_token_id": 0,
}


def pretrained(kind, name):
    try:
        model = kind.from_pretrained(name, attn_implementation="fmha_native")
        return model, transformers.AutoTokenizer.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"cannot fetch {name}: {error}")


def tiny_model(family, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **TINY | options)
    return transformers.AutoModel.from_config(config, attn_implementation="fmha_native").eval()
