"""What a CUDA graph does to a step, on a CPU: its operations are repeated as recorded, and none of its Python."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
# These hand a value to the host, make a shape of one, or copy one from the host.
_WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_INDEXING = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default}


class Recording(TorchDispatchMode):
    def __init__(self, step):
        super().__init__()
        self._operations, self.replays = [], 0
        with self:
            step()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation in _INDEXING:
            assert all(index is None or index.dtype == torch.long for index in args[1]), "a mask as an index waits"
        else:
            assert not _WAITING & set(operation.tags) and operation != aten.lift_fresh.default, f"{operation} waits"
        result = operation(*args, **kwargs or {})
        self._operations.append((operation, args, kwargs or {}, result))
        return result

    def __call__(self):
        # A real capture runs nothing, whereas this one has already done the first replay's work.
        self.replays += 1
        if self.replays == 1:
            return
        made = {}
        for operation, args, kwargs, result in self._operations:
            args, kwargs = tree_map_only(torch.Tensor, lambda old: made.get(_key(old), old), (args, kwargs))
            for old, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor):
                    made[_key(old)] = new


def _key(tensor):
    """By memory, as a graph knows a tensor, since autograd hands the same one over under several names."""
    if tensor.is_mkldnn or not tensor.numel():
        return id(tensor)
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
