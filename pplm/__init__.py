"""Controlled text by batched PPLM. The names in `__all__` are the whole Python interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pplm.version import __version__ as __version__

if TYPE_CHECKING:
    from pplm.client import Client
    from pplm.errors import InvalidInput, PplmError
    from pplm.library.generation import generate
    from pplm.library.synthesis import synthesize
    from pplm.spec.datasets.dataset import Dataset
    from pplm.spec.files import File
    from pplm.spec.job import Job
    from pplm.spec.sample import Sample

__all__ = ["Client", "Dataset", "File", "InvalidInput", "Job", "PplmError", "Sample", "generate", "synthesize"]

# Imported on first use, so that the API and `pplm --help` never load torch.
_MODULES = {
    "Client": "pplm.client",
    "Dataset": "pplm.spec.datasets.dataset",
    "File": "pplm.spec.files",
    "InvalidInput": "pplm.errors",
    "Job": "pplm.spec.job",
    "PplmError": "pplm.errors",
    "Sample": "pplm.spec.sample",
    "generate": "pplm.library.generation",
    "synthesize": "pplm.library.synthesis",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pplm' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
