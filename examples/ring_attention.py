"""Causal attention and its gradients over one sequence that several processes share.

    torchrun --standalone --nproc-per-node 4 examples/ring_attention.py

Each process holds only its own slice. It needs torch, and for --device cuda a GPU each.
"""

import argparse
import os
import time

import torch
import torch.distributed as dist

from fmha_native.torch import attention, ring_attention

HEADS, KV_HEADS, HEAD_DIM = 8, 2, 64


def piece(number: int, length: int, device: str) -> list[torch.Tensor]:
    """Stands for the q, k and v that a model would compute from one piece of the sequence."""
    generator = torch.Generator().manual_seed(number)
    shapes = [(1, heads, length, HEAD_DIM) for heads in (HEADS, KV_HEADS, KV_HEADS)]
    return [torch.randn(shape, generator=generator).to(device, torch.bfloat16) for shape in shapes]


def joined(numbers: list[int], length: int, device: str) -> list[torch.Tensor]:
    pieces = [piece(number, length, device) for number in numbers]
    return [torch.cat(parts, dim=2) for parts in zip(*pieces, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, default=16384, help="over all the processes")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start it with torchrun, as in: torchrun --standalone --nproc-per-node 4 ...")
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    length, rest = divmod(options.tokens, 2 * ranks)
    if rest or length < 1:
        parser.error(f"--tokens must be a positive multiple of {2 * ranks}, two pieces a process")
    if options.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if options.device == "cuda" else "gloo")

    # An early piece and a late one, so that every process has as much causal work.
    q, k, v = (
        x.requires_grad_() for x in joined([rank, 2 * ranks - 1 - rank], length, options.device)
    )
    start = time.perf_counter()
    out = ring_attention(q, k, v, order="zigzag", causal=True)
    out.float().square().sum().backward()
    size_of_dk = k.grad.float().norm().item()
    seconds = time.perf_counter() - start

    if rank == 0:
        # Its last row is the sequence's last, which sees every key.
        _, keys, values = joined(list(range(2 * ranks)), length, options.device)
        expected = attention(q.detach()[:, :, -1:], keys, values).float()
        error = (out.detach()[:, :, -1:] - expected).norm() / expected.norm()
        print(f"{options.tokens} tokens on {ranks} processes: both passes in {seconds:.2f} s")
        print(f"The last row is within {error:.1e} of one process's, and |dk| is {size_of_dk:.1f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
