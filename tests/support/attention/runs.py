"""Pairs the kernels of either pass with the cases of its catalogue."""

from dataclasses import replace

import pytest

from ..targets import selected_targets
from .fitting import accepts


def _effort(config):
    return next((name for name in ("small", "long") if config.getoption(name)), "usual")


def parametrize_runs(metafunc, op, catalogue):
    """`named_case` is each (target, case), and `record` each kernel, even one that cannot run."""
    targets = selected_targets(metafunc.config, op)
    if "named_case" in metafunc.fixturenames:
        runs = [
            (name, target, case)
            for target in targets
            if not target.unavailable
            for name, case in catalogue(target, _effort(metafunc.config)).items()
        ]
        # Neighbours share the oracle's answer.
        runs.sort(key=lambda run: (run[0], run[1].dtype.name, run[1].dims, run[1].tile))
        ids = [f"{name}-{target}" for name, target, _ in runs]
        metafunc.parametrize("named_case", [run[1:] for run in runs], ids=ids)
    if "record" in metafunc.fixturenames:
        records = dict.fromkeys(replace(target, held="host") for target in targets)
        metafunc.parametrize("record", list(records), ids=str)


def assert_accepts_its_features(record, config, catalogue, fittings):
    """So that no kernel passes by declining. Returns a case that it accepts."""
    if record.unavailable:
        pytest.skip(f"{record.platform} kernel cannot run: {record.unavailable}")
    untried, accepted = set(record.features), None
    for case in catalogue(record, _effort(config)).values():
        for form in fittings(record, case):
            if untried & form.features and accepts(record, form):
                untried -= form.features
                accepted = accepted or form
    assert accepted, f"{record} accepted no case at all"
    if record.kernel and not config.getoption("small"):
        assert not untried, f"{record} lists {sorted(untried)}, and declined every such case"
    return accepted
