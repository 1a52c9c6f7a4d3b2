"""What the handlers of all kinds of job share."""

import platform
from collections.abc import Callable
from typing import Any

import torch
import transformers

import pplm
from pplm.backbones.protocol import Backbone

# The transaction that completes a step, apart from the work so that it can be tried again.
Commit = Callable[[], None]


def environment(backbone: Backbone[Any]) -> dict[str, Any]:
    """What can change the rounding, and is not the same on every worker that may take the job."""
    versions = {"pplm": pplm.__version__, "torch": str(torch.__version__), "transformers": transformers.__version__}
    return {
        "device_name": backbone.provenance.device_name,
        "threads": torch.get_num_threads(),
        "versions": {**versions, "python": platform.python_version()},
    }
