"""A GPU's token step on a CPU. A graph's operators are repeated on the same memory, and none of its Python."""

import copy
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pplm.models.pretrained.causal import CausalBackbone
from tests.support.models import stock_model, tiny_tokenizer

aten = torch.ops.aten
# These hand a value to the host, make a shape of one, or copy one from the host.
_WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_INDEXING = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default}


class Recording(TorchDispatchMode):
    def __init__(self, work):
        super().__init__()
        self._operations, self.replays = [], 0
        with self:
            self._result = work()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation in _INDEXING:
            is_waiting = any(index is not None and index.dtype != torch.long for index in args[1])
        else:
            is_waiting = _WAITING & set(operation.tags) or operation == aten.lift_fresh.default
        if is_waiting:
            raise RuntimeError(f"{operation} is not permitted when a stream is capturing")
        result = operation(*args, **kwargs or {})
        if not operation.is_view:
            self._operations.append((operation, args, kwargs or {}, result))
        return result

    def __call__(self):
        self.replays += 1
        with torch.no_grad(), torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            for operation, args, kwargs, result in self._operations:
                for old, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.data.copy_(new)
        return self._result


@contextmanager
def recorded_graphs():
    """Yields a list of the graphs that are captured within it."""
    graphs = []

    def capture(_, work):
        graphs.append(Recording(work))
        return graphs[-1]

    with patch("pplm.models.graphs.capture.CudaGraphs.capture", capture):
        yield graphs


def as_on_a_gpu(model, tokenizer):
    """A backbone of a model on the CPU, which takes a GPU's path. Its layers are not compiled."""
    with patch("pplm.models.cached.uses_graphs", lambda _: True):
        backbone = CausalBackbone(model, tokenizer, "tiny")
    backbone.is_asynchronous, backbone.graphs.can_compile = True, False
    return backbone


def graphed_backbone(family="gpt2", dtype=torch.float32):
    return as_on_a_gpu(copy.deepcopy(stock_model(family)).to(dtype), tiny_tokenizer())
