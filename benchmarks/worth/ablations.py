"""Writers that each differ from the product's in one thing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pydantic import JsonValue

from pplm.steering import sequence
from pplm.steering.bag.model import Bag
from pplm.writers.base import Keywords, Request
from pplm.writers.local.biases import BiasWeights
from pplm.writers.local.writer import LocalWriter

_BAG_WORDS = 24


class NoKeywords(LocalWriter):
    def study(self, notes: JsonValue, examples: Mapping[str, Sequence[str]]) -> dict[str, Keywords]:
        return {label: {} for label in super().study(notes, examples)}


class NoBiases(LocalWriter):
    weights = BiasWeights(keyword=0, contrast=0, shared_word=0, novelty=0, word_balance=0, subject_balance=0)


class WithGradient(LocalWriter):
    """PPLM's gradient steers each text too, by `adaptive` toward a bag of its label's keywords."""

    def study(self, notes: JsonValue, examples: Mapping[str, Sequence[str]]) -> dict[str, Keywords]:
        keywords = super().study(notes, examples)
        bags = {label: Bag(self.backbone, list(own)[:_BAG_WORDS]) for label, own in keywords.items()}
        self._terms = {label: [sequence.Term(bag)] for label, bag in bags.items()}
        return keywords

    def sequences(self, requests: Sequence[Request]) -> list[sequence.Sequence]:
        plain = super().sequences(requests)
        return [replace(each, terms=self._terms[request.label]) for each, request in zip(plain, requests, strict=True)]


VARIANTS: dict[str, type[LocalWriter]] = {
    "default": LocalWriter,
    "no-keywords": NoKeywords,
    "no-biases": NoBiases,
    "gradient": WithGradient,
}
