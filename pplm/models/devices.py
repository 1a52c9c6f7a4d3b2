"""Which device and number format to run on."""

import math
import platform
from pathlib import Path

import torch

from pplm.errors import invalid, quoted, suggest

_CGROUP = Path("/sys/fs/cgroup")
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16, "int8": torch.int8}


def available_devices() -> list[str]:
    """Every GPU, or else the CPU."""
    # The count comes from the driver's management library, which also lists cards that this build cannot start.
    if torch.cuda.is_available():
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return ["mps" if torch.backends.mps.is_available() else "cpu"]


def choose_device(name: str) -> torch.device:
    found = available_devices()
    valid = dict.fromkeys(["auto", "cpu", found[0].split(":")[0], *found])
    if name not in valid:
        raise invalid("PPLM_DEVICE", f"this machine has no device {quoted(name)}. {suggest('', valid)}")
    return torch.device(found[0] if name in ("auto", "cuda") else name)


def choose_dtype(name: str, device: torch.device | None = None) -> torch.dtype:
    """The format of that name. "auto" is float32 on a CPU, and 16 bits on a GPU."""
    if name != "auto" and name not in _DTYPES:
        raise invalid("PPLM_DTYPE", f"{quoted(name)} is not supported. {suggest(name, ['auto', *_DTYPES])}")
    if name != "auto" or device is None or device.type == "cpu":
        return _DTYPES.get(name, torch.float32)
    # Cards before Ampere only emulate bfloat16.
    return (
        torch.float16 if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0) else torch.bfloat16
    )


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()


def is_usable(device: torch.device) -> bool:
    """Whether the device still computes. After some CUDA errors every later call fails, until the process ends."""
    try:
        return torch.ones(1, device=device).item() == 1
    except RuntimeError:
        return False


def usable_cores() -> int:
    """The cores to use: torch's own count, within a container's quota."""
    return max(1, int(min(torch.get_num_threads(), container_limit("cpu.max"))))


def container_limit(name: str) -> float:
    """A container's limit, from a cgroup v2 file that holds "max", an amount, or an amount and its period."""
    path = _CGROUP / name
    amount, period, *_ = *(path.read_text().split() if path.exists() else ["max"]), "1"
    return math.inf if amount == "max" else int(amount) / int(period)
