"""A space of meaning for a task, made of the model's own word vectors, so that reading a text takes no pass."""

import re
from collections.abc import Sequence
from statistics import median
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pplm.jobs.synthesize import recipe
from pplm.jobs.synthesize.examples import Examples
from pplm.jobs.synthesize.keywords import Lexicon
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.models.base import Backbone

_WORD = re.compile(r"[^\W\d_]{4,}")
_DENIAL = re.compile(r"\b(no|not|none|nothing|neither|never|without|except|other than)\b|n['’]t\b", re.IGNORECASE)
_WORDS_A_TELLING_ONE = 6
_WEIGHT_POWER = 0.3  # so that a label's direction is that of all its keywords, and not of the first few


class LabelSpace:
    """Labels go by their positions, and tensors are on the CPU."""

    def __init__(
        self, backbone: Backbone[Any], spec: SynthesizeSpec, lexicons: Sequence[Lexicon], examples: Examples
    ) -> None:
        self._backbone, self.examples = backbone, examples
        self.rarity = (torch.arange(backbone.vocabulary_size) / recipe.COMMON_TOKENS).clamp(0.1, 1)  # of each token
        centres = torch.stack(
            [
                self._mean(list(lexicon.keywords), [weight**_WEIGHT_POWER for weight in lexicon.keywords.values()])
                + recipe.MEANING_WEIGHT * self._mean([meaning])
                + recipe.EXAMPLES_WEIGHT * self._mean([each.text for each in own])
                for lexicon, meaning, own in zip(lexicons, spec.labels.values(), examples.of_label, strict=True)
            ]
        )
        self.directions = normalize(centres - centres.mean(0))  # [labels, hidden], what sets each label apart
        self.is_shared = _shared_words(backbone, list(spec.labels.values()))
        shared = {backbone.decode([token]).strip().casefold() for token in self.is_shared.nonzero()[:, 1].tolist()}
        keywords = (self._with_examples(label, each.keywords, spec) for label, each in enumerate(lexicons))
        self.keywords = [{word: own[word] for word in own if word.casefold() not in shared} for own in keywords]

        log_probs = torch.full((len(lexicons), backbone.vocabulary_size), recipe.RARE)
        for own, lexicon in zip(log_probs, lexicons, strict=True):
            own[list(lexicon.probabilities)] += torch.tensor(list(lexicon.probabilities.values()))
        first, second = log_probs.log_().topk(2, 0).values
        rival = torch.where(log_probs == first, second, first)
        # How much each token tells for each label against its nearest rival, from -1 to 1. [labels, vocabulary].
        self.leaning = ((log_probs - rival) / recipe.FULL_CONTRAST).clamp(-1, 1)
        self.neutrality = (1 - 2 * self.leaning.amax(0)).clamp(0, 1)  # 1 for a token that tells for no label

    def embed(self, texts: Sequence[str]) -> Tensor:
        """A unit vector for each text: the sum of its tokens', in which common ones count less. [texts, hidden]."""
        vectors = torch.zeros(len(texts), self._backbone.hidden_size)
        for at, tokens in enumerate(self._backbone.encode([f" {text}" for text in texts]) if texts else ()):
            vectors[at] = self.rarity[tokens] @ self._backbone.vocabulary.vectors(tokens)
        return normalize(vectors)

    def telling_words(self, text: str, label: int, count: int) -> list[str]:
        """The words of a text that lie furthest in its label's direction."""
        words = list(dict.fromkeys(_WORD.findall(text)))
        order = (self.embed(words) @ self.directions[label]).argsort(descending=True, stable=True)
        return [words[at] for at in order[:count].tolist()]

    def wrong_labels(self, vectors: Tensor, labels: Sequence[int]) -> list[bool]:
        """Whether each text lies further in a rival's direction than in its own label's."""
        cosines = vectors @ self.directions.T
        own = cosines[range(len(labels)), list(labels)]
        return list((cosines.amax(1) > own + recipe.WRONG_LABEL_MARGIN).tolist())

    def _mean(self, texts: Sequence[str], weights: Sequence[float] | None = None) -> Tensor:
        return normalize(torch.tensor(weights or [1.0] * len(texts)) @ self.embed(texts), dim=0)

    def _with_examples(self, label: int, planned: dict[str, float], spec: SynthesizeSpec) -> dict[str, float]:
        """A label's planned keywords and the telling words of its examples, less any that a row may not hold."""
        keywords, known = dict(planned), {word.casefold() for word in planned}
        weight = recipe.EXAMPLE_WORD_WEIGHT * median(planned.values() or [1])
        for text in (each.text for each in self.examples.of_label[label]):
            words = self.telling_words(text, label, max(2, len(text.split()) // _WORDS_A_TELLING_ONE))
            for word, cosine in zip(words, self.embed(words) @ self.directions[label], strict=True):
                is_new = word.casefold() not in known
                if cosine > recipe.EXAMPLE_WORD_COSINE and is_new and self.examples.may_be_keyword(word):
                    known.add(word.casefold())
                    keywords[word] = weight
        allowed = (word for word in keywords if "exclude" not in spec.constraints.violated(word))
        # Tried within a sentence, where a capital marks a name.
        return {word: keywords[word] for word in allowed if not self.examples.leak(f"a {word}", ())}


def _shared_words(backbone: Backbone[Any], meanings: Sequence[str]) -> Tensor:
    """The words of each meaning that some other meanings have too, but not all. [labels, vocabulary].

    They name what a family of labels is about. What follows a denial is left out, since the text may have to avoid it.
    """
    named = torch.zeros(len(meanings), backbone.vocabulary_size, dtype=torch.bool)
    words = {token for token in backbone.vocabulary.tokens.tolist() if token >= recipe.FUNCTION_TOKENS}
    for own, tokens in zip(named, backbone.encode([f" {_DENIAL.split(each)[0]}" for each in meanings]), strict=True):
        own[list(words.intersection(tokens))] = True
    return named & (named.sum(0) > 1) & ~named.all(0)
