"""A pytest plug-in that fails a benchmark once it is slower than in a saved run.

Name it in a test module or in conftest.py, as `pytest_plugins = ["fmha_native.tracking"]`, and use
its `track` fixture. It needs pytest-benchmark.
"""

from ._calls import Track
from ._hooks import (  # noqa: F401 (pytest finds them here)
    pytest_addoption,
    pytest_benchmark_compare_machine_info,
    pytest_collection_finish,
    pytest_sessionfinish,
    track,
)

__all__ = ["Track", "track"]
