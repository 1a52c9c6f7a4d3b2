"""The library is a guest in its user's process."""

import subprocess
import sys

import pytest

PROGRAM = """
import ctypes, logging, os, signal, sys, threading, warnings

import pplm
pplm.Client, pplm.Job
assert not {"torch", "transformers"} & set(sys.modules), "torch is loaded"

# What the libraries do on import is theirs. The host then makes settings of its own.
import torch
from huggingface_hub.utils import are_progress_bars_disabled
from transformers import GPT2LMHeadModel
from transformers.utils import logging as transformers_logging
torch.set_num_threads(3)
hook = lambda factory, given, named: factory(*given, **named)
transformers_logging.set_tqdm_hook(hook)

looked_up = []
sys.addaudithook(lambda event, arguments: event == "ctypes.dlsym" and looked_up.append(arguments[1]))

def state():
    loggers = map(logging.getLogger, ("", "pplm", "transformers", "huggingface_hub"))
    return {
        "threads": (torch.get_num_threads(), torch.get_num_interop_threads(), threading.enumerate()),
        "signals": [signal.getsignal(each) for each in signal.valid_signals()],
        "logging": [(each.level, list(each.handlers), each.propagate) for each in loggers],
        "bars": (transformers_logging.is_progress_bar_enabled(), are_progress_bars_disabled()),
        "hook": transformers_logging.set_tqdm_hook(hook),
        "environment": dict(os.environ),
        "allocator": "mallopt" in looked_up,
        "torch": (torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_rng_state().tolist()),
    }

def changed():
    return [name for name, value in state().items() if value != before[name]]

before = state()
conditions = [{"name": "c", "attributes": [{"words": ["moon"]}]}]
pplm.generate({"model": sys.argv[1], "prompts": ["A"], "conditions": conditions, "decoding": {"max_new_tokens": 2}})
assert not changed(), changed()

from pplm.models.memory import tune_process
tune_process()
assert {"bars", "environment"} <= set(changed()) and ("allocator" in changed()) == (sys.platform == "linux")
"""


@pytest.mark.slow
def test_the_client_loads_no_torch_and_generate_leaves_the_process_as_it_was(tiny_model, monkeypatch):
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY", "HF_HUB_DISABLE_PROGRESS_BARS"):
        monkeypatch.delenv(name, raising=False)
    ended = subprocess.run([sys.executable, "-c", PROGRAM, tiny_model], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (0, ""), ended.stderr
