"""Scores for finished texts, from what the plain pass has already computed."""

import math
from collections.abc import Mapping, Sequence

from torch import Tensor

from pplm.attributes.bag import Bag
from pplm.attributes.head import Head
from pplm.spec.sample import Scores


def distinct(text: str) -> float | None:
    """The mean of the distinct 1-, 2- and 3-gram shares of lower-cased words, over the sizes that the text has."""
    words = text.lower().split()
    ngrams = [[tuple(words[at : at + size]) for at in range(len(words) - size + 1)] for size in (1, 2, 3)]
    shares = [len(set(found)) / len(found) for found in ngrams if found]
    return sum(shares) / len(shares) if shares else None


def perplexity(log_probs: Sequence[float]) -> float | None:
    # Capped below the largest float, because JSON has no infinity.
    return math.exp(min(-sum(log_probs) / len(log_probs), 700)) if log_probs else None


def score(
    completions: Sequence[str],
    log_probs: Sequence[Sequence[float]],
    pooled: Tensor,
    attributes: Mapping[str, Bag | Head],
) -> list[Scores]:
    """pooled: the mean hidden state of each whole text, [rows, hidden]."""
    by_key = {
        key: model.score(pooled).tolist() if isinstance(model, Head) else list(map(model.score, completions))
        for key, model in attributes.items()
    }
    return [
        Scores(
            perplexity=perplexity(log_probs[at]),
            distinct=distinct(completion),
            attributes={key: scores[at] for key, scores in by_key.items()},
        )
        for at, completion in enumerate(completions)
    ]
