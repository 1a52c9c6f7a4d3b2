"""A linear classifier on the mean hidden state, with one of its labels as the target."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear, softplus

from pplm.catalog.definitions import HeadDefinition


class Head:
    """Every method takes mean hidden states, [rows, hidden], and gives a number for each row."""

    def __init__(self, definition: HeadDefinition, label: str, device: torch.device) -> None:
        self._weight = torch.tensor(definition.weight, device=device)
        self._bias = torch.tensor(definition.bias, device=device)
        self._label = definition.labels.index(label)
        self._is_label = torch.arange(len(definition.labels), device=device) == self._label
        # What sets the label apart from the others in a hidden state. [hidden].
        self.direction = self._weight[self._label] - self._weight[~self._is_label].mean(0)
        self.cue = None if definition.cues is None else torch.tensor(definition.cues[self._label], device=device)

    def margin(self, pooled: Tensor) -> Tensor:
        """The label's log-odds. Unlike cross-entropy, its gradient does not fade as the head grows sure."""
        logits = linear(pooled, self._weight, self._bias)
        return logits[:, self._label] - logits.masked_fill(self._is_label, -torch.inf).logsumexp(-1)

    def margin_gradient(self, pooled: Tensor) -> Tensor:
        """[rows, hidden]."""
        rivals = linear(pooled, self._weight, self._bias).masked_fill(self._is_label, -torch.inf).softmax(-1)
        return self._weight[self._label] - rivals @ self._weight

    def cross_entropy(self, pooled: Tensor, pull: Tensor) -> Tensor:
        """|pull| × −log p(label) where pull is positive, and |pull| × −log(1 − p(label)) where it is negative."""
        labels = torch.full_like(pull, self._label, dtype=torch.long)
        toward = cross_entropy(linear(pooled, self._weight, self._bias), labels, reduction="none")
        return pull.abs() * torch.where(pull > 0, toward, softplus(self.margin(pooled)))

    def score(self, pooled: Tensor) -> Tensor:
        return self.margin(pooled).sigmoid()
