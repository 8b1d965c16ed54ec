import pytest

import fmha_native as fm


@pytest.fixture
def both(monkeypatch):
    """Runs `use` with the peer's attention and then with ours, and sees that ours was called."""
    from transformers import PreTrainedModel

    calls = []
    attention = fm.attention
    monkeypatch.setattr(fm, "attention", lambda *a, **k: (calls.append(1), attention(*a, **k))[1])

    def switch(model, name):
        for part in model.modules():  # in transformers 5.17, T5 does not pass it on to its stacks
            if isinstance(part, PreTrainedModel):
                part.set_attn_implementation(name)

    def run(model, use, peer="sdpa"):
        switch(model, peer)
        expected = use()
        assert not calls
        switch(model, "fmha_native")
        actual = use()
        assert calls
        return actual, expected

    return run
