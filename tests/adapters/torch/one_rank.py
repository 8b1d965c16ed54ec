"""One rank of the runs that test_distributed.py judges. Its arguments are the rank and a folder."""

import sys
from datetime import timedelta
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

import fmha_native as fm
from fmha_native.torch import ring_attention, scaled_dot_product_attention

WORLD, LENGTH = 4, 48
GROUPS = {2: [1, 3], 3: [0, 2, 3], 4: None}
SCORES = {"alibi_slopes": [0.5, 0.1, 0.02, 0.3], "softcap": 3.0, "scale": 0.4}
# What is not an option of attention says how the arrays are made.
CASES = {
    "plain": {},
    "causal": {"causal": True, "layout": "bshd"},
    "window": {"window": (7, 2)},
    "scores": {"causal": True, "window": (20, None), **SCORES, "has_sinks": True},
    "fewer_rows": {"causal": True, "rows": 24, "has_sinks": True},
    "more_rows": {"causal": True, "rows": 72, "has_sinks": True},
    "top_left": {"causal": True, "rows": 24, "align": "top_left"},
    "documents": {"seqstart_q": [0, 5, 5, 31, 36, 48], "causal": True, "batch": 1, **SCORES},
    "documents_with_margins": {"seqstart_q": [14, 24, 33], "batch": 1, "has_sinks": True},
    "only_q": {"causal": True, "wrt": "q"},
    "only_v": {"causal": True, "wrt": "v"},
    "bfloat16": {"causal": True, "dtype": torch.bfloat16},
}
ORDERS = "contiguous", "zigzag"


def problem(rows=LENGTH, batch=2, dtype=torch.float64, has_sinks=False, wrt="qkvs", **options):
    """The whole arrays in "bhsd" order, and the options."""
    generator = torch.Generator().manual_seed(0)
    shapes = {"q": (4, rows, 8), "k": (2, LENGTH, 8), "v": (2, LENGTH, 6), "dout": (4, rows, 6)}
    shapes["dlse"] = 4, rows
    arrays = {x: torch.randn(batch, *y, generator=generator).to(dtype) for x, y in shapes.items()}
    if has_sinks:
        arrays["sinks"] = torch.tensor([0.5, -1, 2, 0], dtype=dtype)
    return arrays, [x for x in ("q", "k", "v", "sinks") if x[0] in wrt and x in arrays], options


def slice_of(whole, rank, ranks, order):
    if whole.ndim == 1:
        return whole
    if order == "contiguous":
        return whole.chunk(ranks, 2)[rank]
    pieces = whole.chunk(2 * ranks, 2)
    return torch.cat([pieces[rank], pieces[-1 - rank]], 2)


def both_passes(attend, arrays, wrt, options):
    """The results and gradients by name, in "bhsd" order."""
    turn = (lambda x: x.transpose(1, 2)) if options.get("layout") == "bshd" else (lambda x: x)
    inputs = {x: y.clone().requires_grad_(x in wrt) for x, y in arrays.items() if x[0] != "d"}
    out, lse = attend(
        *(turn(inputs[x]) for x in "qkv"), sinks=inputs.get("sinks"), **options, return_lse=True
    )
    given = arrays["dout"], arrays["dlse"].to(lse)
    gradients = torch.autograd.grad((turn(out), lse), [inputs[x] for x in wrt], given)
    return {"out": turn(out).detach(), "lse": lse.detach()} | dict(zip(wrt, gradients, strict=True))


def run_case(group, order, case, function=ring_attention):
    arrays, wrt, options = problem(**case)
    where = dist.get_rank(group), dist.get_world_size(group), order
    own = {name: slice_of(x, *where) for name, x in arrays.items()}
    return both_passes(function, own, wrt, options | {"group": group, "order": order})


def work_of(order, case):
    """The calls of attention in a forward pass, and the ranks that keys are sent to."""
    with (
        mock.patch.object(fm, "attention", wraps=fm.attention) as attention,
        mock.patch.object(dist, "P2POp", wraps=dist.P2POp) as message,
    ):
        run_case(None, order, case | {"wrt": "q"})
    sends = {call.args[2] for call in message.call_args_list if call.args[0] is dist.isend}
    return attention.call_count, sorted(sends)


def with_dropout(order, rank):
    """The mask, which values of the identity reveal, and a run with the same seed."""
    arrays, wrt, _ = problem()
    own = {name: slice_of(x, rank, WORLD, order) for name, x in arrays.items()}
    identity = slice_of(torch.eye(LENGTH).double().expand(2, 2, -1, -1), rank, WORLD, order)
    torch.manual_seed(1)
    kept = ring_attention(0 * own["q"], own["k"], identity, order=order, dropout=0.25) * LENGTH
    torch.manual_seed(1)
    return both_passes(ring_attention, own, wrt, {"order": order, "dropout": 0.25}) | {"kept": kept}


X = torch.ones(1, 2, 6, 8)
# What rank 2 alone changes in its call.
QUARRELS = {
    "length": {"q": X[:, :, :4]},
    "dtype": dict.fromkeys("qkv", X.double()),
    "option": {"causal": True},
    "order": {"order": "zigzag"},
    "gradient": {"k": X.clone().requires_grad_()},
    "bad_shape": {"v": X[:, :, :5]},
    "bad_option": {"mask": X},
    "odd_zigzag": {"order": "zigzag", "q": X[:, :, :5]},
    "bad_starts": {"seqstart_q": [0, 25]},
}


def error_of(changes):
    try:
        ring_attention(**dict.fromkeys("qkv", X) | changes)
    except (TypeError, ValueError) as error:
        return str(error)


S0, S1, S2, ALL = Shard(0), Shard(1), Shard(2), Replicate()
# The placements of q, k and v, and of the result, with the KV heads and the shape of a bias.
SHARDINGS = {
    "batch and heads": ([S0, S1], [S0, S1], [S0, S1], 2, (2, 1, 6, 6)),
    "heads twice": ([S1, S1], [S1, S1], [S1, S1], 4, (6, 6)),
    "one KV head": ([ALL, S1], [ALL, ALL], [ALL, S1], 1, (4, 6, 6)),
    "too few KV heads": ([S1, S1], [S1, ALL], [S1, ALL], 2, (6,)),
    "positions": ([S0, S2], [S2, S1], [S0, ALL], 2, (6, 6)),
}


def sharded_problem(name):
    *_, kv_heads, of_bias = SHARDINGS[name]
    generator = torch.Generator().manual_seed(0)
    shapes = (2, 4, 6, 8), *[(2, kv_heads, 6, 8)] * 2, of_bias
    return [torch.randn(x, generator=generator).double().requires_grad_() for x in shapes]


def sharded_runs():
    mesh, found = init_device_mesh("cpu", (2, 2)), {}
    for name, (of_q, of_kv, *_) in SHARDINGS.items():
        *wholes, bias = sharded_problem(name)
        pairs = zip(wholes, (of_q, of_kv, of_kv), strict=True)
        shards = [distribute_tensor(x, mesh, placements) for x, placements in pairs]
        out = scaled_dot_product_attention(*shards, bias, is_causal=True, enable_gqa=True)
        (whole := out.full_tensor()).sin().sum().backward()
        results = [whole.detach(), *(x.grad.full_tensor() for x in shards), bias.grad]
        found["sharded", name] = str(list(out.placements)), results
    torch.manual_seed(0)
    ones = distribute_tensor(torch.ones(2, 2, 32, 32), mesh, [ALL, S1])
    out = scaled_dot_product_attention(ones, ones, ones, dropout_p=0.5)
    return found | {"sharded dropout": out.to_local()}


def main(rank, folder):
    store = f"file://{folder}/store"
    dist.init_process_group("gloo", store, timedelta(seconds=60), WORLD, rank)
    found = {name: error_of(changes if rank == 2 else {}) for name, changes in QUARRELS.items()}
    for ranks, members in GROUPS.items():
        group = members and dist.new_group(members)
        if members and rank not in members:
            continue
        for order in ORDERS:
            found |= {(x, ranks, order): run_case(group, order, case) for x, case in CASES.items()}
    for order in ORDERS:
        found |= {
            ("work", x, order): work_of(order, CASES[x]) for x in ("causal", "window", "documents")
        }
        found["dropout", order] = with_dropout(order, rank)
    found |= sharded_runs()
    torch.save(found, Path(folder, str(rank)))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
