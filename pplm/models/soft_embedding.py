"""pᵀE: the embedding to expect of a token drawn from p."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pplm.models.linear import frozen_linear

# A slab of the table this wide stays in a CPU's cache from one row to the next.
_SLAB_WIDTH = 32


class SoftEmbedding:
    def __init__(self, table: Tensor) -> None:
        self._table = table  # [vocabulary, hidden]
        self._product = frozen_linear(table.T)

    @cached_property
    def _slabs(self) -> list[Tensor]:
        return [slab.contiguous() for slab in self._table.split(_SLAB_WIDTH, 1)]

    def __call__(self, probs: Tensor) -> Tensor:
        """The expected embeddings. A CPU adds the tokens up one by one, as the published script's product does.

        That sum loses the least likely tokens, a part in 10,000, and a head's normalised steps make enough of it to
        move a probability by 6e-4. A batched product is more exact, and so does not reproduce the script.
        """
        embeddings: Tensor = self._product(probs.to(self._table.dtype))
        if not (probs.is_cpu and self._table.dtype == torch.float32):
            return embeddings
        tokens = (
            torch.arange(probs.shape[1], dtype=torch.int32, device=probs.device).expand(len(probs), -1).contiguous()
        )
        sums = [embedding_bag(tokens, slab, mode="sum", per_sample_weights=probs.detach()) for slab in self._slabs]
        return embeddings + (torch.cat(sums, 1) - embeddings.detach())
