import pytest
from support.merge.cases import dtypes_of
from support.targets import selected_targets


def pytest_generate_tests(metafunc):
    """`merger` is each merge kernel in turn, with each `dtype` of parts that it takes."""
    if "merger" in metafunc.fixturenames:
        runs = [
            pytest.param(target, dtype, id=f"{target}-{dtype}")
            for target in selected_targets(metafunc.config, "merge")
            if not target.unavailable
            for dtype in dtypes_of(target)
        ]
        metafunc.parametrize(("merger", "dtype"), runs)
