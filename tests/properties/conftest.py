import random

import pytest
from support.attention.fitting import fittings
from support.attention.random_cases import random_case
from support.attention_backward import checks as backward_checks
from support.attention_backward import random_cases as backward_cases
from support.targets import selected_targets

import fmha_native as fm

SHARDS = 4  # so that pytest-xdist can share out a long run
# For each pass: what draws a case, and what gives its forms that a kernel may accept.
DRAWS = {
    "attention": (random_case, fittings),
    "attention_backward": (backward_cases.random_case, backward_checks.fittings),
}


@pytest.fixture(params=range(SHARDS), ids="shard{}".format)
def for_random_cases(request, pytestconfig):
    """Calls `check(target, case)` on a share of the run's cases, each on a random kernel."""
    long = pytestconfig.getoption("long")
    total = pytestconfig.getoption("cases") or (100_000 if long else 2_000)
    rng = random.Random(f"{request.node.name} {pytestconfig.getoption('seed')}")

    def run(check, share=1.0, needs=frozenset(), platform=None, op="attention"):
        draw, forms = DRAWS[op]
        targets = [t for t in selected_targets(pytestconfig, op) if not t.unavailable]
        able = [t for t in targets if needs <= t.features and platform in (None, t.platform)]
        if not able:
            pytest.skip("no selected kernel that can run here has what this needs")
        count, accepted = max(round(total * share / SHARDS), 10), 0
        for _ in range(count):
            target = rng.choice(able)
            longest = rng.choices((24, 80, 300), (14, 5, 1))[0]
            case = forms(target, draw(rng, target, longest))[-1]
            try:
                check(target, case)
                accepted += 1
            except fm.UnsupportedError:
                if target.serves_everything:
                    raise
        assert accepted, f"all {count} cases were declined"
        request.node.user_properties.append(("accepted cases", accepted))

    return run
