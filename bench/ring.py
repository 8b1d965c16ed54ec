"""Times a ring on gloo beside one process with all its threads, and gives each rank's memory.

python bench/ring.py --processes 8 --threads 2 --tokens 65536
"""

import argparse
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist

import fmha_native as fm
from fmha_native.torch import attention, ring_attention

HEADS, KV_HEADS, HEAD_DIM = 8, 2, 128


def mebibytes(field):
    return int(re.search(field + r":\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def both_passes(function, tokens, dtype, **options):
    shapes = [(1, heads, tokens, HEAD_DIM) for heads in (HEADS, KV_HEADS, KV_HEADS)]
    arrays = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    if options:
        dist.barrier()
    start = time.perf_counter()
    out = function(*arrays, causal=True, **options)
    torch.autograd.grad(out, arrays, out.detach())
    if options:
        dist.barrier()
    return time.perf_counter() - start


def run_rank(rank, options, folder):
    ranks, dtype = options.processes, getattr(torch, options.dtype)
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=ranks, rank=rank)
    both_passes(ring_attention, 2, dtype, order="zigzag")
    before, ratios = mebibytes("VmRSS"), []
    for turn in range(options.rounds):
        fm.set_num_threads(options.threads), torch.set_num_threads(options.threads)
        ring = both_passes(ring_attention, options.tokens // ranks, dtype, order="zigzag")
        if rank == 0:
            if turn == 0:
                print(f"A rank's peak memory grew by {mebibytes('VmHWM') - before:.0f} MiB.")
            fm.set_num_threads(ranks * options.threads)
            ratios.append(both_passes(attention, options.tokens, dtype) / ring)
        dist.barrier()
    if rank == 0:
        print(f"The ring runs at {statistics.median(ratios):.2f} of one process's speed.")
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in ("processes", 2), ("threads", 1), ("tokens", 16384), ("rounds", 3):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    arguments = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # Or freed arrays would stay with the process, and count in its peak.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = str(2**17)
    with tempfile.TemporaryDirectory() as store:
        torch.multiprocessing.spawn(run_rank, (arguments, store), arguments.processes)
