"""What the dataset says so far, and from that what each label should say next."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pplm.jobs.synthesize import recipe
from pplm.jobs.synthesize.recipe import Recipe
from pplm.jobs.synthesize.space import LabelSpace
from pplm.models.base import Backbone

_MOST_DEVIATIONS = 3


class Coverage:
    """Sums over each label's rows. A student learns whatever differs between them, so only the label should."""

    def __init__(self, backbone: Backbone[Any], space: LabelSpace, settings: Recipe) -> None:
        self._backbone, self._space, self._recipe = backbone, space, settings
        self.rows = torch.zeros(len(space.directions))
        self.sums = torch.zeros_like(space.directions)  # of the rows' vectors
        self._counts = torch.zeros_like(space.leaning)  # the rows that hold each token

    def add(self, label: int, text: str) -> None:
        self.rows[label] += 1
        self.sums[label] += self._space.embed([text])[0]
        self._counts[label, self._backbone.encode([text])[0]] += 1

    def token_biases(self, labels: Sequence[int]) -> Tensor:
        """What to add to the logits of these labels' next texts. [labels, vocabulary]."""
        space, settings, words = self._space, self._recipe, self._backbone.vocabulary.tokens.cpu()
        scale = (recipe.COUNTED_ROWS / self.rows.clamp(min=recipe.COUNTED_ROWS))[:, None]
        own = self._counts[labels] * scale[labels]
        others = (scale.T @ self._counts - own) / (len(self.rows) - 1)
        biases = settings.contrast * space.leaning[labels]
        biases[:, words] -= settings.novelty * own[:, words].log1p()
        for bias, label in zip(biases, labels, strict=True):
            offset = _offset(self.sums, self.rows, label)
            # The part that is not the label's own direction: subjects that its rows dwell on by chance.
            stray = offset - (offset @ space.directions[label]) * space.directions[label]
            along = self._backbone.vocabulary.along(stray).cpu().clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
            bias[words] -= settings.subject_balance * along * space.rarity[words]
        biases[:, : recipe.FUNCTION_TOKENS] = 0  # holding these back bends a sentence, and adds no variety
        biases -= settings.word_balance * space.neutrality * (own.log1p() - others.clamp(min=0).log1p())
        return biases.masked_fill(space.is_shared[labels], settings.shared_word_bonus)


class Herding:
    """Chooses rows one by one so that each label's mean lies in the label's direction (Welling, 2009)."""

    def __init__(self, coverage: Coverage, space: LabelSpace, settings: Recipe) -> None:
        self._sums, self._rows = coverage.sums.clone(), coverage.rows.clone()
        self._directions, self._fluency = space.directions, settings.fluency

    def choose(self, label: int, vectors: Tensor, perplexities: Sequence[float]) -> int:
        """The position of the best of these texts, which then counts as a row."""
        centred = vectors - self._sums.sum(0) / self._rows.sum().clamp(min=1)
        cosines = normalize(_offset(self._sums, self._rows, label) + centred) @ self._directions[label]
        best = int((_standardised(cosines) - self._fluency * _standardised(torch.tensor(perplexities).log())).argmax())
        self._sums[label] += vectors[best]
        self._rows[label] += 1
        return best


def _offset(sums: Tensor, rows: Tensor, label: int) -> Tensor:
    """The sum of a label's rows, each less the mean of all rows."""
    return sums[label] - rows[label] * sums.sum(0) / rows.sum().clamp(min=1)


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean()) / (values.std(correction=0) + 1e-9)
