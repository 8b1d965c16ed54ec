"""Tuning on a GPU."""

import fmha_native as fm

from .helpers import check, qkv


def test_host_and_gpu_arrays_share_a_ranking_that_the_cpu_does_not(gpu, tuning_file):
    arrays = qkv(batch=1, heads=2, rows=70, keys=150)
    placed = [fm.to_device(x, gpu) for x in arrays]
    timings = fm.tune(*placed, causal=True)
    assert timings[0].kernel in fm.kernels(gpu)
    assert timings[0].seconds > 0
    for choice in fm.explain(*placed, causal=True), fm.explain(*arrays, causal=True, device=gpu):
        assert (choice.kernel, choice.tuned) == (timings[0].kernel, True)
    assert not fm.explain(*arrays, causal=True, device="cpu").tuned
    check(fm.attention(*placed, causal=True), *arrays, causal=True)

    last = timings[-1].kernel
    fm.tune(*arrays, causal=True, kernel=last)
    assert fm.explain(*placed, causal=True).kernel == last
