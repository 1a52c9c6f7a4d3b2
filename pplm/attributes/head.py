"""A linear classifier on the mean hidden state, with one of its labels as the target."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear, softplus

from pplm.attributes.per_row import PerRow
from pplm.catalog.definitions import HeadDefinition


class Head:
    """Every method takes mean hidden states, [rows, hidden], and gives a number for each row."""

    def __init__(self, definition: HeadDefinition, label: str, device: torch.device) -> None:
        self.weight = torch.tensor(definition.weight, device=device)
        self.bias = torch.tensor(definition.bias, device=device)
        self._label = definition.labels.index(label)
        self.is_label = torch.arange(len(definition.labels), device=device) == self._label
        # What sets the label apart from the others in a hidden state. [hidden].
        self.direction = self.weight[self._label] - self.weight[~self.is_label].mean(0)
        self.cue = None if definition.cues is None else torch.tensor(definition.cues[self._label], device=device)

    def margin(self, pooled: Tensor) -> Tensor:
        """The label's log-odds. Unlike cross-entropy, its gradient does not fade as the head grows sure."""
        logits = linear(pooled, self.weight, self.bias)
        return logits[:, self._label] - logits.masked_fill(self.is_label, -torch.inf).logsumexp(-1)

    def cross_entropy(self, pooled: Tensor, pull: Tensor) -> Tensor:
        """|pull| × −log p(label) where pull is positive, and |pull| × −log(1 − p(label)) where it is negative."""
        labels = torch.full_like(pull, self._label, dtype=torch.long)
        toward = cross_entropy(linear(pooled, self.weight, self.bias), labels, reduction="none")
        return pull.abs() * torch.where(pull > 0, toward, softplus(self.margin(pooled)))

    def score(self, pooled: Tensor) -> Tensor:
        return self.margin(pooled).sigmoid()


class RowHeads(PerRow):
    """A head for each row. All of them read every row in one product, and masks pick out each row's own labels."""

    def __init__(self, heads: Sequence[Head]) -> None:
        distinct = list(dict.fromkeys(heads))
        self._layer = torch.cat([head.weight for head in distinct]), torch.cat([head.bias for head in distinct])
        owners = torch.cat([torch.full_like(head.bias, at) for at, head in enumerate(distinct)])
        own = owners == owners.new_tensor([distinct.index(head) for head in heads])[:, None]
        is_label = torch.cat([head.is_label for head in distinct])
        self._is_label, self._is_rival = own & is_label, own & ~is_label

    def margin(self, pooled: Tensor) -> Tensor:
        logits = linear(pooled, *self._layer)
        return (logits * self._is_label).sum(-1) - logits.masked_fill(~self._is_rival, -torch.inf).logsumexp(-1)

    def margin_gradient(self, pooled: Tensor) -> Tensor:
        """[rows, hidden]."""
        rivals = linear(pooled, *self._layer).masked_fill(~self._is_rival, -torch.inf).softmax(-1)
        return (self._is_label.float() - rivals) @ self._layer[0]
