"""Controlled text by batched PPLM. The names in `__all__` are the whole Python interface."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pplm.version import __version__ as __version__

if TYPE_CHECKING:
    from pplm.client import Client
    from pplm.errors import InvalidInput, PplmError
    from pplm.library.classifier import load_classifier
    from pplm.library.datasets import label, synthesize
    from pplm.library.generation import generate
    from pplm.spec.datasets.dataset import Dataset
    from pplm.spec.files import File
    from pplm.spec.job import Job
    from pplm.spec.sample import Sample

__all__ = [
    "Client",
    "Dataset",
    "File",
    "InvalidInput",
    "Job",
    "PplmError",
    "Sample",
    "generate",
    "label",
    "load_classifier",
    "synthesize",
]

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
    "label": "pplm.library.datasets",
    "load_classifier": "pplm.library.classifier",
    "synthesize": "pplm.library.datasets",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pplm' has no attribute {name!r}")
    before = set(os.environ)
    module = import_module(_MODULES[name])
    for added in set(os.environ) - before:
        if added.startswith("KMP_"):  # OpenMP's, which scikit-learn sets on import. They are the host's to choose.
            del os.environ[added]
    return getattr(module, name)
