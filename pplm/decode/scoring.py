"""Scores for finished texts."""

import math
from collections.abc import Mapping, Sequence

from pplm.spec.attributes.base import AttributeModel, Texts
from pplm.spec.sample import Scores
from pplm.text.words import words


def distinct(text: str) -> float | None:
    """The mean of the distinct 1-, 2- and 3-gram shares of lower-cased words, over the sizes that the text has."""
    own = words(text.lower())
    ngrams = [[tuple(own[at : at + size]) for at in range(len(own) - size + 1)] for size in (1, 2, 3)]
    shares = [len(set(found)) / len(found) for found in ngrams if found]
    return sum(shares) / len(shares) if shares else None


def perplexity(log_probs: Sequence[float]) -> float | None:
    # Capped below the largest float, because JSON has no infinity.
    return math.exp(min(-sum(log_probs) / len(log_probs), 700)) if log_probs else None


def score(texts: Texts, log_probs: Sequence[Sequence[float]], attributes: Mapping[str, AttributeModel]) -> list[Scores]:
    """Each text's scores. log_probs: the plain model's, of its new tokens."""
    by_key = {key: model.score(texts) for key, model in attributes.items()}
    return [
        Scores(
            perplexity=perplexity(log_probs[at]),
            distinct=distinct(completion),
            attributes={key: scores[at] for key, scores in by_key.items()},
        )
        for at, completion in enumerate(texts.completions)
    ]
