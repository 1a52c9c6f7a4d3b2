"""Controlled text by batched PPLM. The names in `__all__` are the whole Python interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pplm.errors import InvalidInput, PplmError
    from pplm.library import generate
    from pplm.spec.sample import Sample

__version__ = "0.3.0"
__all__ = ["InvalidInput", "PplmError", "Sample", "generate"]

# Imported on first use, so that the API and `pplm --help` never load torch.
_MODULES = {
    "InvalidInput": "pplm.errors",
    "PplmError": "pplm.errors",
    "Sample": "pplm.spec.sample",
    "generate": "pplm.library",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pplm' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
