"""The size of the CPU's thread pool."""

from fmha_native._binding.cpp cimport core
from fmha_native._binding.options cimport integer_option

import os


def get_num_threads():
    """Returns how many threads a CPU call may use.

    >>> fm.get_num_threads() >= 1
    True
    """
    return core.thread_count()


def set_num_threads(n):
    """Sets how many threads a CPU call may use, for the whole process. Results do not change.

    Raises ValueError unless `n` is 1 to 1024.

    >>> fm.set_num_threads(2)
    """
    core.set_thread_count(integer_option("n", n))


def cgroup_cores(root):
    """The cores that the cgroup files under `root` grant, or 0 if they set no quota."""
    return core.cgroup_cores(os.fsencode(root))
