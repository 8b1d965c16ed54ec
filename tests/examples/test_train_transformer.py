"""The NumPy transformer learns, and its loss follows that of the same model under autograd."""

from functools import cache

import numpy as np
import pytest

import fmha_native as fm

STEPS = 30


@pytest.fixture
def example():
    import train_transformer

    return train_transformer


def start(example):
    random = np.random.default_rng(0)
    weights = example.initial_weights(random)
    return weights, [example.samples(random, example.BATCH) for _ in range(STEPS)]


def our_losses(example, dropout):
    weights, batches = start(example)
    return list(example.train(example.Model(weights), batches, dropout))


@cache
def torch_losses(example, dropout):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    weights, batches = start(example)
    w = {name: torch.tensor(x, requires_grad=True) for name, x in weights.items()}
    optimizer = torch.optim.Adam(w.values(), example.LEARNING_RATE)

    def normalize(x):
        return functional.rms_norm(x, [example.WIDTH], eps=1e-6)

    def attend(qkv, seed):
        q, k, v = qkv.unflatten(2, (3, example.HEADS, -1)).permute(2, 0, 3, 1, 4)
        # Over values that form the identity, attention gives its weights.
        length = q.shape[2]
        zeros, identity = np.zeros(q.shape), torch.eye(length).expand(*q.shape[:3], length)
        kept = fm.reference.attention(zeros, zeros, identity.numpy(), dropout=dropout, seed=seed)
        weights = functional.scaled_dot_product_attention(q, k, identity, is_causal=True)
        return (weights * torch.tensor(kept * length).float() @ v).transpose(1, 2).flatten(2)

    losses = []
    for step, tokens in enumerate(map(torch.tensor, batches), 1):
        x = w["tokens"][tokens[:, :-1]] + w["places"]
        for n in range(example.LAYERS):
            x = x + attend(normalize(x) @ w[f"{n}.qkv"], step * example.LAYERS + n) @ w[f"{n}.mix"]
            x = x + functional.silu(normalize(x) @ w[f"{n}.up"]) @ w[f"{n}.down"]
        logits = normalize(x[:, example.DIGITS :]) @ w["logits"]
        loss = functional.cross_entropy(logits.mT, tokens[:, -example.DIGITS :])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def assert_follows_torch(example, dropout):
    expected = torch_losses(example, dropout)
    assert expected[-1] < 0.8 * expected[0]
    np.testing.assert_allclose(our_losses(example, dropout), expected, rtol=1e-4)


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_the_loss_follows_torchs(example, dropout):
    assert_follows_torch(example, dropout)


@pytest.mark.parametrize("fault", [{"seed": 0}, {"scale": 0.26}], ids=str)
def test_a_fault_in_the_backward_pass_shows_in_the_loss(example, monkeypatch, fault):
    backward = fm.attention_backward
    monkeypatch.setattr(fm, "attention_backward", lambda *a, **k: backward(*a, **k | fault))
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_follows_torch(example, 0.1)


def test_the_script_learns_its_task(example, capsys):
    example.main([])
    assert int(capsys.readouterr().out.splitlines()[-1].split()[0]) >= 95
