"""Gives one model type its verdict."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import CONFIG_MAPPING, PreTrainedModel

from .configs import Settings, small_settings, variants
from .inputs import Inputs, guesses
from .models import attention_layers, build, model_classes
from .scenarios import Scenario, scenarios
from .watch import watching

MATCH = "match"
OWN_ATTENTION = "match, without calling us"
REFUSED = "refused"
UNBUILT = "could not be built"
DIFFERS = "differs"
NO_MODEL = "has no model"
TOLERANCE = 2e-4  # of each result's largest magnitude, in float32


@dataclass
class Report:
    verdict: str = MATCH
    runs: int = 0
    notes: list[str] = field(default_factory=list)


@dataclass
class _Case:
    """What "eager" gives for the model, or for the part of it at `path`."""

    path: str
    label: str
    run: Scenario
    expected: list[Tensor]


@torch.no_grad()
def compare(model_type: str, fault: str | None = None, with_variants: bool = True) -> Report:
    config_class = CONFIG_MAPPING[model_type]
    try:
        if not (classes := model_classes(config_class)):
            return Report(NO_MODEL)
        settings, model, cases = _first_that_runs(classes)
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError) and ".modeling_" in str(error.name)
        return Report(NO_MODEL) if absent else Report(UNBUILT, notes=[_describe(error)])

    report = Report()
    with watching(fault) as served:
        refused = _check(report, "", model, settings, cases)
        layers = attention_layers(model)
        for label, changed in variants(settings) if with_variants and layers else ():
            try:
                variant = build(type(model), changed, "eager")
                cases = _cases(variant, generate=False)
            except Exception:
                continue  # not a valid configuration
            _check(report, f"{label}, ", variant, changed, cases)
    if report.verdict != DIFFERS:
        report.verdict = REFUSED if refused else MATCH if served else OWN_ATTENTION
    if not refused and (missed := layers - served):
        report.notes.append("not reached: " + " ".join(sorted(kind.__name__ for kind in missed)))
        if report.verdict == OWN_ATTENTION:
            report.verdict = UNBUILT
    return report


def _first_that_runs(classes: list[Any]) -> tuple[Settings, Any, list[_Case]]:
    errors = []
    for model_class in classes[:2]:
        for settings in small_settings(model_class.config_class):
            try:
                model = build(model_class, settings, "eager")
                return settings, model, _cases(model, generate=True)
            except Exception as error:
                errors.append(error)
                traceback.clear_frames(error.__traceback__)
    raise errors[0]


def _cases(model: Any, generate: bool) -> list[_Case]:
    """Runs the whole, and then on its own each part whose attention the whole did not reach."""
    cases: list[_Case] = []
    reached: set[type] = set()
    running: set[type] = set()
    layers = attention_layers(model)
    hooks = [
        module.register_forward_hook(lambda layer, *_: running.add(type(layer)))
        for module in model.modules()
        if type(module) in layers
    ]
    errors: list[Exception] = []
    for path, part in model.named_modules():
        if not isinstance(part, PreTrainedModel) or (path and attention_layers(part) <= reached):
            continue
        tried: list[set[str]] = []
        for inputs in guesses(part):
            if set(inputs) in tried:
                continue
            running.clear()
            try:
                _seeded(next(scenarios(part, inputs, generate))[1], part)
            except Exception as error:
                errors.append(error)
                continue
            reached |= running
            tried.append(set(inputs))
            cases += _expectations(path, part, inputs, generate)
    for hook in hooks:
        hook.remove()
    if not cases or (layers and not reached):
        first = errors[0] if errors else RuntimeError("no attention layer ran")
        raise first if layers else RuntimeError(f"none of its layers would call us; {first}")
    return cases


def _expectations(path: str, part: Any, inputs: Inputs, generate: bool) -> Iterator[_Case]:
    for label, run in scenarios(part, inputs, generate):
        with suppress(Exception):  # what "eager" cannot do is no part of the comparison
            if _finite(expected := _seeded(run, part)):
                yield _Case(path, f"{path or type(part).__name__}, {label}", run, expected)


def _check(
    report: Report, variant: str, model: Any, settings: Settings, cases: list[_Case]
) -> bool:
    """Tries both ways of choosing our attention, and says whether either was refused."""

    def switched() -> Any:
        model.set_attn_implementation("fmha_native")
        return model

    refused = False
    routes: dict[str, Callable[[], Any]] = {
        "built": lambda: build(type(model), settings, "fmha_native")
    }
    if not variant:
        routes["switched"] = switched
    for route, make in routes.items():
        ours = None
        for case in cases:
            if route == "switched" and " cache, " in case.label:
                continue  # generating is slow, and the same by either route
            try:
                ours = make() if ours is None else ours
                problem = _difference(
                    _seeded(case.run, ours.get_submodule(case.path)), case.expected
                )
                report.runs += 1
            except Exception as error:
                problem = _describe(error)
                if isinstance(error, NotImplementedError) and _names(str(error), model):
                    refused = True
                    report.notes.append(f"{variant}{route}: {problem}")
                    break
            if problem:
                report.verdict = DIFFERS
                report.notes.append(f"{variant}{route}, {case.label}: {problem}")
                if ours is None:
                    break
    return refused


def _seeded(run: Scenario, model: Any) -> list[Tensor]:
    torch.manual_seed(2)  # some models sample even when evaluating
    return run(model)


def _finite(results: list[Tensor]) -> bool:
    return bool(results) and not any(result.isnan().any() for result in results)


def _difference(actual: list[Tensor], expected: list[Tensor]) -> str | None:
    if [x.shape for x in actual] != [x.shape for x in expected]:
        return "other shapes"
    for ours, theirs in zip(actual, expected, strict=True):
        ordinary = theirs.abs() < 1e30  # the rest stands for minus infinity
        if not torch.equal(ordinary, ours.abs() < 1e30):
            return "not finite"
        if ordinary.any():
            error, size = (ours - theirs)[ordinary].abs().max(), theirs[ordinary].abs().max()
            if error > TOLERANCE * size:
                return f"off by {error / size:.1e}"
    return None


def _names(message: str, model: Any) -> bool:
    kinds = {type(module) for module in model.modules()}
    shipped = [kind for kind in kinds if kind.__module__.startswith("transformers.models.")]
    return any(kind.__name__ in message or kind.__module__ in message for kind in shipped)


def _describe(error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    text = " ".join(str(error).split())[:300]
    return f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {text}"
