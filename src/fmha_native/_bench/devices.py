"""The device to measure on."""

import os

import fmha_native as fm


def named_device(name: str, source: str) -> fm.Device:
    try:
        fm.kernels(name)
    except (ValueError, fm.DeviceError) as error:
        raise ValueError(f"{source}: {error}") from None
    return next(d for d in fm.devices() if d.usable and name in (d.name, d.platform))


def best_device() -> fm.Device:
    """The one that the environment names, or a GPU that has a library, or else the CPU."""
    if name := os.environ.get("FMHA_NATIVE_DEVICE"):
        return named_device(name, "FMHA_NATIVE_DEVICE")
    usable = [device for device in fm.devices() if device.usable and fm.kernels(device.name)]
    return min(usable, key=lambda device: device.platform == "cpu")
