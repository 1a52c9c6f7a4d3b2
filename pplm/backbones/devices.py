"""Which device and number format to run on."""

import os
import platform

import torch

from pplm.errors import invalid, quoted, suggest

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def available_devices() -> list[str]:
    """Every GPU, or else the CPU."""
    if gpus := [f"cuda:{index}" for index in range(torch.cuda.device_count())]:
        return gpus
    return ["mps" if torch.backends.mps.is_available() else "cpu"]


def choose_device(name: str) -> torch.device:
    found = available_devices()
    valid = dict.fromkeys(["auto", "cpu", found[0].split(":")[0], *found])
    if name not in valid:
        raise invalid("PPLM_DEVICE", f"this machine has no device {quoted(name)}. {suggest('', valid)}")
    return torch.device(found[0] if name in ("auto", "cuda") else name)


def choose_dtype(name: str) -> torch.dtype:
    if name != "auto" and name not in _DTYPES:
        raise invalid("PPLM_DTYPE", f"{quoted(name)} is not supported. {suggest(name, ['auto', *_DTYPES])}")
    return _DTYPES.get(name, torch.float32)


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()


def total_memory(device: torch.device) -> int:
    """In bytes. Not what is free now, so that a batch's size never depends on the load."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
