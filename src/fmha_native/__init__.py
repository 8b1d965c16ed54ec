"""Fused attention for NumPy, on kernels compiled ahead of time for CPUs and GPUs."""

from fmha_native import masks, reference
from fmha_native._binding.ops.append import append
from fmha_native._binding.ops.attention import tune
from fmha_native._binding.ops.attention_backward import attention_backward
from fmha_native._binding.ops.merge import merge
from fmha_native._core import (
    DeviceArray,
    Plan,
    attention,
    devices,
    explain,
    get_num_threads,
    kernels,
    matmul,
    pinned_empty,
    plan,
    set_num_threads,
    to_device,
)
from fmha_native._errors import DeviceError, UnsupportedError
from fmha_native._records import Device, Explanation, Gradients, Kernel, Timing

__version__ = "0.1.0"

__all__ = [
    "Device",
    "DeviceArray",
    "DeviceError",
    "Explanation",
    "Gradients",
    "Kernel",
    "Plan",
    "Timing",
    "UnsupportedError",
    "append",
    "attention",
    "attention_backward",
    "devices",
    "explain",
    "get_num_threads",
    "kernels",
    "masks",
    "matmul",
    "merge",
    "pinned_empty",
    "plan",
    "reference",
    "set_num_threads",
    "to_device",
    "tune",
]
