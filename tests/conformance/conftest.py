import pytest

import fmha_native as fm


@pytest.fixture
def restored_threads():
    threads = fm.get_num_threads()
    yield
    fm.set_num_threads(threads)
