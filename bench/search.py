"""Races seeded random problems against other libraries, and lists the worst ratios."""

import argparse
import json
import os
import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from pkgutil import resolve_name

from layers import PlacedLayer
from zoo import Layer, random_layers

# Where each device's layers are defined, and the ratio to a peer under which one is listed.
DEVICES = {"cpu": ("cpu_layers:CpuLayer", 1.0), "cuda": ("cuda_layers:CudaLayer", 0.95)}


@dataclass(frozen=True)
class Result:
    layer: Layer
    kernel: str
    kernels: dict[str, float]  # seconds, like the peers'
    peers: dict[str, float]

    def against(self, rivals: dict[str, float]) -> float:
        return min(rivals.values()) / self.kernels[self.kernel]


def race(placed: PlacedLayer, every_kernel: bool, rounds: int) -> Result:
    choice = placed.explain()
    placed.check(out := placed.ours()())
    kernels = {choice.kernel.name: placed.ours(choice.kernel.name if every_kernel else None)}
    for kernel in choice.alternatives * every_kernel:
        kernels[kernel.name] = placed.ours(kernel.name)
    peers = placed.peers(out)
    seconds = placed.race(kernels, peers, rounds)
    ours = {name: seconds[name] for name in kernels if name in seconds}
    for name in ours:
        placed.assert_agrees(name, kernels[name](), out)
    return Result(placed.layer, choice.kernel.name, ours, {name: seconds[name] for name in peers})


def report(
    title: str, results: list[Result], rivals: Callable[[Result], dict[str, float]], bar: float
) -> None:
    if not results:
        return print(f"\n{title}: nothing to compare")
    ranked = sorted(results, key=lambda result: result.against(rivals(result)))
    ratios = [result.against(rivals(result)) for result in ranked]
    under = sum(ratio < bar for ratio in ratios)
    mean = statistics.geometric_mean(ratios)
    print(f"\n{title}: geometric mean {mean:.2f}, and {under} of {len(ratios)} under {bar:.2f}")
    for result, ratio in zip(ranked[: max(under, 5)], ratios, strict=False):
        times = rivals(result)
        print(
            f"{ratio:5.2f}  {result.layer!s:46} {result.kernels[result.kernel] * 1e6:8.1f} us"
            f"  {result.kernel} against {min(times, key=times.__getitem__)}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("device", choices=DEVICES)
    add("--count", type=int, default=200, help="how many problems (default: 200)")
    add("--seed", type=int, default=0, help="which problems (default: 0)")
    add("--rounds", type=int, default=5, help="how many turns each library has (default: 5)")
    add("--every-kernel", action="store_true", help="also time the kernels that were not chosen")
    add("--json", type=Path, help="a file for every time")
    options = parser.parse_args()
    if min(options.count, options.rounds) < 1:
        parser.error("--count and --rounds must be at least 1")

    os.environ.setdefault("FMHA_NATIVE_TUNING", os.devnull)  # the default choice is measured
    definition, bar = DEVICES[options.device]
    placed = resolve_name(definition)
    layers = random_layers(options.seed, placed.most_flops, placed.most_elements)
    results = []
    for layer in islice(layers, options.count):
        results.append(race(placed(layer), options.every_kernel, options.rounds))
        if options.json:  # each time, so that a run that is stopped leaves its results
            options.json.write_text(json.dumps([asdict(result) for result in results]))
    report("To the fastest peer", [r for r in results if r.peers], lambda result: result.peers, bar)
    if options.every_kernel:
        report("To our fastest kernel", results, lambda result: result.kernels, 1 / 1.1)


if __name__ == "__main__":
    main()
