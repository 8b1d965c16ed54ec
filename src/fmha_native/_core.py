"""The binding's functions under one name, by which the first release's pickles know them."""

from fmha_native._binding.device_array import DeviceArray, pinned_empty, to_device
from fmha_native._binding.ops.attention import attention, explain, plan
from fmha_native._binding.ops.matmul import matmul
from fmha_native._binding.plans import Plan
from fmha_native._binding.registry import devices, kernels, load_plugin, why_unavailable
from fmha_native._binding.running import timed
from fmha_native._binding.threads import cgroup_cores, get_num_threads, set_num_threads

__all__ = [
    "DeviceArray",
    "Plan",
    "attention",
    "cgroup_cores",
    "devices",
    "explain",
    "get_num_threads",
    "kernels",
    "load_plugin",
    "matmul",
    "pinned_empty",
    "plan",
    "set_num_threads",
    "timed",
    "to_device",
    "why_unavailable",
]
