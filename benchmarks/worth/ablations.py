"""Ways to make a dataset that each differ from the product's in one thing, and take about as long."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor

from pplm.jobs.synthesize.coverage import Coverage
from pplm.jobs.synthesize.recipe import Recipe
from pplm.jobs.synthesize.space import LabelSpace
from pplm.jobs.synthesize.writer import Order, Writer
from pplm.spec.attributes.bag import Bag
from pplm.steering import sequence
from pplm.steering.base import Group, LogitsProcessor, PlainPass
from pplm.steering.guidance import SecondContext

_BAG_WORDS = 24
_GUIDANCE = 0.5  # the weight of log p(own) − log p(rival)


class GradientWriter(Writer):
    """PPLM's gradient steers each text too, by `adaptive` toward a bag of its label's keywords."""

    def sequences(
        self, orders: Sequence[Order], space: LabelSpace, coverage: Coverage, stream: str
    ) -> list[sequence.Sequence]:
        # Words of one token, since the others would add a primer, which is no part of the gradient.
        short = [[word for word in own if len(self.backbone.encode([f" {word}"])[0]) == 1] for own in space.keywords]
        bags = [Bag(self.backbone, words[:_BAG_WORDS]) for words in short]
        plain = super().sequences(orders, space, coverage, stream)
        return [replace(each, terms=[sequence.Term(bags[at.label])]) for each, at in zip(plain, orders, strict=True)]


class GuidedWriter(Writer):
    """Classifier-free guidance: each text is also read under the request of its label's nearest rival."""

    def sequences(
        self, orders: Sequence[Order], space: LabelSpace, coverage: Coverage, stream: str
    ) -> list[sequence.Sequence]:
        nearest = (space.directions @ space.directions.T).fill_diagonal_(-2).argmax(1).tolist()
        rivals = super().sequences([replace(at, label=nearest[at.label]) for at in orders], space, coverage, stream)
        guidance = partial(_Guidance, {each.stream: each.context for each in rivals})
        plain = super().sequences(orders, space, coverage, stream)
        return [replace(each, processors=[guidance, *each.processors]) for each in plain]


class _Guidance(LogitsProcessor):
    per_sequence = ("_rival",)

    def __init__(self, contexts: Mapping[str, Sequence[int]], group: Group) -> None:
        super().__init__(group)
        self._rival = SecondContext(group, [contexts[each.stream] for each in group.sequences])

    def prepare(self, steps: list[int]) -> Hashable:
        return self._rival.prepare(steps)

    def observe(self, plain: PlainPass, is_new: bool) -> None:
        if is_new:
            self._rival.feed(plain.tokens)

    def process(self, plain: PlainPass, logits: Tensor) -> Tensor:
        return logits + _GUIDANCE * (logits - self._rival.log_probs())


_UNBIASED = Recipe(keyword_bonus=0, contrast=0, shared_word_bonus=0, novelty=0, word_balance=0, subject_balance=0)
# Those that take a second pass for each token draw one text a row and not two, so that the time is about equal.
VARIANTS: dict[str, tuple[Recipe, type[Writer]]] = {
    "default": (Recipe(), Writer),
    "no-keywords": (Recipe(keywords=0), Writer),
    "no-biases": (_UNBIASED, Writer),
    "no-choice": (Recipe(candidates=1), Writer),
    "gradient": (Recipe(candidates=1), GradientWriter),
    "guidance": (Recipe(candidates=1), GuidedWriter),
}
