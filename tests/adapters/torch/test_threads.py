"""CPU calls on tensors run on torch's own threads, which would otherwise spin in our way."""

import pytest
from interface.helpers import run_python

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="needs OpenMP")

SET_UP = """
    import glob, signal, time, torch
    def ours():
        time.sleep(0.1)  # a new thread names itself
        return [open(x).read() for x in glob.glob("/proc/self/task/*/comm")].count("fmha_native\\n")
    x = normal(4, 512, 64)
    tensor = torch.from_numpy(x)
    torch.set_num_threads(2)
"""


def test_whose_threads_run_each_call():
    code = """
    fm.set_num_threads(4)
    tiny = torch.from_numpy(np.full(2**20, 1e-40, np.float32))  # which starts no thread
    borrowed = fm.attention(tensor, tensor, tensor, device="cpu").numpy()
    print(ours(), bool((tiny * 2).all()))  # so its threads keep their subnormals
    fm.set_num_threads(2)
    print((fm.attention(x, x, x, device="cpu") == borrowed).all(), ours())
    fm.set_num_threads(5)
    fm.attention(tensor, tensor, tensor, device="cpu")
    print(ours())
    """
    assert run_python(SET_UP + code).split() == ["0", "True", "True", "1", "4"]


def test_a_forked_child_does_not_wait_for_its_parent_s_threads():
    code = """
    fm.set_num_threads(2)
    expected = fm.attention(tensor, tensor, tensor, device="cpu").numpy()
    if (child := os.fork()) == 0:
        signal.alarm(10)
        out = fm.attention(tensor, tensor, tensor, device="cpu").numpy()
        os._exit(int((out != expected).any()))
    print(os.waitpid(child, 0)[1])
    """
    assert run_python(SET_UP + code) == "0"


def test_ctrl_c_ends_a_long_call():
    code = """
    fm.set_num_threads(2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    q, k = (tensor[0, 0].expand(n, -1) for n in (2**16, 2**24))
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        fm.attention(q, k, k, device="cpu")
    except KeyboardInterrupt:
        print(ours())
    """
    assert run_python(SET_UP + code, timeout=30) == "0"
