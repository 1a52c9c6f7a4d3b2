"""How much memory a device has, how it says that it has run out, and keeping what a CPU has freed."""

import ctypes
import gc
import os
import platform
from typing import Any

import torch
from transformers.utils.logging import disable_progress_bar

from pplm.errors import PplmError, WorkerFault
from pplm.models.base import Backbone
from pplm.models.devices import container_limit

# What torch says when it raises a plain RuntimeError: on a CPU, in mapping a file, in C++, on MPS and in cuBLAS.
_SHORTAGES = (
    "can't allocate memory",
    "Cannot allocate memory",
    "not enough memory",
    "bad_alloc",
    "out of memory",
    "ALLOC_FAILED",
)
_GPU_RESERVE = 2**30
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_sharers: dict[torch.device, int] = {}


def share_gpu(device: torch.device, processes: int) -> None:
    """From now on, count on an equal share of the card."""
    _sharers[device] = processes


def total_memory(device: torch.device) -> int:
    """This process's bytes of the device. Not what is free now, so that a batch's size never depends on the load."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory / _sharers.get(device, 1))
    if device.type == "mps":
        return int(torch.mps.recommended_max_memory())
    return int(min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), container_limit("memory.max")))


def resident_bytes(backbone: Backbone[Any], takes_gradients: bool) -> int:
    """What a backbone holds on its device, whatever the batch."""
    if backbone.device.type == "cpu":
        # The weights, their packed copy, and for gradients its transpose.
        return (3 if takes_gradients else 2) * backbone.weight_bytes
    # A GPU also holds a vector in float32 for each word, and needs room for its driver and for a pass.
    return backbone.weight_bytes + 4 * backbone.vocabulary_size * backbone.hidden_size + _GPU_RESERVE


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(text in str(error) for text in _SHORTAGES)


def check_fit(name: str, device: torch.device, dtype: torch.dtype, parameters: int) -> None:
    """Refuse a model whose weights alone are more than the device holds, before any of them is fetched."""
    if (needed := parameters * dtype.itemsize) > total_memory(device):
        raise too_large(name, device, dtype, f"its weights take {needed / 2**30:.1f} GiB")


def too_large(name: str, device: torch.device, dtype: torch.dtype, cause: str = "memory ran out") -> PplmError:
    narrower = {4: "PPLM_DTYPE=bfloat16 or int8, ", 2: "PPLM_DTYPE=int8, "}.get(dtype.itemsize, "")
    return WorkerFault(
        f"Could not load {name} in {str(dtype).removeprefix('torch.')}: {cause}, and {device} has "
        f"{total_memory(device) / 2**30:.1f} GiB in all. Use {narrower}a smaller model, or a device with more free.",
        "out_of_memory",
    )


def release_memory(device: torch.device) -> None:
    """Free what an unloaded model held, and hand it back to the device, where other processes can have it."""
    gc.collect()  # a backbone refers to itself
    if device.type != "cpu":
        torch.get_device_module(device).empty_cache()


def tune_process() -> None:
    """Set the allocator and oneDNN's caches for long runs, and turn progress bars off. Call it before a model loads.

    It changes the whole process for good, so it is for our own workers, commands and benchmarks, and never the library.
    """
    disable_progress_bar()
    # oneDNN and torch each keep a kernel for every number of rows met. At 1,024 of them, a long job's heap swells.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "64")
    # glibc hands tensors of vocabulary size back to the system, and faulting them in again takes a fifth of a step.
    if platform.libc_ver()[0] == "glibc":
        for option, megabytes in ((_M_MMAP_THRESHOLD, 32), (_M_TRIM_THRESHOLD, 512), (_M_TOP_PAD, 64)):
            ctypes.CDLL(None).mallopt(option, megabytes * 2**20)
