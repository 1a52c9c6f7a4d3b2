"""A job's attribute models on its backbone: the terms that steer each condition, and who scores a text."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from pplm.attributes.bag import Bag
from pplm.attributes.head import Head
from pplm.backbones.base import Backbone
from pplm.catalog.definitions import BagDefinition
from pplm.catalog.resolve import Pinned
from pplm.catalog.trained import identity, name_and_revision
from pplm.catalog.uses import condition_pulls, uses
from pplm.engine.rows import Term, Text
from pplm.errors import invalid, quoted
from pplm.spec.generate import GenerateSpec

Load = Callable[[str, str | None], Backbone[Any]]  # by name and revision
_NAMES_SHOWN = 20
_TOKENS_A_READING = 2048


class JobAttributes:
    def __init__(
        self, backbone: Backbone[Any], spec: GenerateSpec, attributes: Mapping[str, Pinned], load: Load | None
    ) -> None:
        """load: for heads of other models than the job's."""
        self._backbone, self._spec, self._load = backbone, spec, load
        self._readers: dict[str, str] = {}  # the model of each head that scores by reading the finished text
        self._models = {key: self._model(key, pinned) for key, pinned in attributes.items()}
        self.scored_in_passing = {key: model for key, model in self._models.items() if key not in self._readers}
        pulls, self.ranks = condition_pulls(spec)
        steering = {key: self._steering(self._models[key]) for key in set().union(*pulls)}
        self.terms = [[Term(steering[key], pull) for key, pull in own.items()] for own in pulls]

    def warnings(self) -> Iterator[str]:
        """Of steering that will not be done as asked. Raises if none of it can be."""
        for use in filter(lambda use: use.steers, uses(self._spec)):
            steering, bag = self._spec.conditions[use.condition].steering, self._models[use.key]
            if steering.decay and not steering.window_length:
                yield "decay does nothing without a window_length."
            order = self._spec.decoding.order
            limit = '"original"' if steering.method == "original" else order != "forward" and f'the order "{order}"'
            if limit and isinstance(bag, Bag) and (dropped := bag.longer_words()):
                if len(dropped) == len(bag.words):
                    raise invalid(
                        use.field,
                        f"every word takes several tokens, and {limit} steers by single tokens only. "
                        'Add shorter words, or use method "adaptive" in the forward order.',
                    )
                shown = ", ".join(map(quoted, dropped[:_NAMES_SHOWN])) + (", …" if len(dropped) > _NAMES_SHOWN else "")
                yield f"{limit} takes single tokens, so {quoted(use.key)} loses {len(dropped)} of its words: {shown}."

    @torch.no_grad()
    def score_by_reading(self, texts: Sequence[Text], wholes: Sequence[str], check: Callable[[], None]) -> None:
        """Adds those scores to `texts`. Of a whole that is too long for a reader, the start is read, as in training."""
        for model in dict.fromkeys(self._readers.values()):
            reader = self._reader(model)
            contexts = [reader.context(whole)[: reader.context_length] for whole in wholes]
            size = max(1, _TOKENS_A_READING // max(map(len, contexts)))
            sums = []
            for first in range(0, len(contexts), size):
                check()
                sums.append(reader.read(contexts[first : first + size]).sum(1))
            pooled = torch.cat(sums) / sums[0].new_tensor(list(map(len, contexts)))[:, None]
            for key, head in self._models.items():
                if isinstance(head, Head) and self._readers.get(key) == model:
                    for text, value in zip(texts, head.score(pooled).tolist(), strict=True):
                        text.scores.attributes[key] = value

    def _reader(self, model: str) -> Backbone[Any]:
        is_own = model in (self._spec.model, identity(self._spec.model, self._spec.revision))
        return self._backbone if is_own or self._load is None else self._load(*name_and_revision(model))

    def _model(self, key: str, pinned: Pinned) -> Bag | Head:
        definition, spec = pinned.definition, self._spec
        if isinstance(definition, BagDefinition):
            return Bag(definition.words, self._backbone.encode, self._backbone.device)
        if definition.weight.shape[1] != (width := self._reader(definition.model).hidden_size):
            raise invalid(
                "spec.conditions",
                f"the head {quoted(key)} has rows of {definition.weight.shape[1]} numbers, but the hidden size of "
                f"{definition.model} is {width}. Store a head made for that model.",
            )
        # Only a stock model's states while it samples are those of the text alone, with no latent, source or order.
        if definition.model != spec.model or spec.decoding.num_beams > 1:
            self._readers[key] = definition.model
        return Head(definition, str(pinned.label), self._backbone.device)

    def _steering(self, model: Bag | Head) -> Bag | Head:
        """Out of order, the tokens of a longer word would not land side by side."""
        if isinstance(model, Head) or self._spec.decoding.order == "forward":
            return model
        longer = set(model.longer_words())
        return Bag([word for word in model.words if word not in longer], self._backbone.encode, self._backbone.device)
