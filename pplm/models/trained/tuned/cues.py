"""The words that give a text's label away, by logistic regression. A rewrite blanks them (Li et al. 2018)."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from random import Random

from pplm.models.trained.pointers import Span

Weights = Mapping[str, float]  # the log-odds of one label that each word, and each pair of words, adds
WORD = re.compile(r"['’]?\w+(?:['’]\w+)*")
_MOST_TEXTS = 100_000  # over all of the labels' regressions
_LEAST_WEIGHT = 0.05
_INVERSE_PENALTY = 2.0
_TELLING = 1.5  # log-odds for which a word is blanked, whatever the rest of the text says
_MOST_BLANKED = 0.5  # of the words


def fitted(texts: Sequence[str], labels: Sequence[str]) -> dict[str, Weights]:
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression

    names = sorted(set(labels))
    rows = Random(0).sample(range(len(texts)), min(len(texts), _MOST_TEXTS // len(names)))
    # Every text has the feature "", since a vectorizer refuses texts that have none.
    vectorizer = CountVectorizer(analyzer=lambda text: ["", *_features(_words(text))], binary=True)
    counts, found = vectorizer.fit_transform([texts[at] for at in rows]), dict[str, Weights]()
    for name in names:
        found[name], is_own = {}, [labels[at] == name for at in rows]
        if any(is_own) and not all(is_own):
            model = LogisticRegression(C=_INVERSE_PENALTY, class_weight="balanced", solver="liblinear", random_state=0)
            weights = zip(vectorizer.get_feature_names_out(), model.fit(counts, is_own).coef_[0].tolist(), strict=True)
            found[name] = {each: round(weight, 2) for each, weight in weights if each and abs(weight) >= _LEAST_WEIGHT}
    return found


def likeliest_label(cues: Mapping[str, Weights], text: str) -> str:
    return max(cues, key=lambda label: _evidence(cues[label], _words(text)))


def telling_spans(weights: Weights, text: str, allowed: float) -> list[Span]:
    """The spans to blank, at least one, so that what is left has no more log-odds for the label than are allowed."""
    found, words, blanked = list(WORD.finditer(text)), _words(text), set[int]()
    while len(blanked) < _MOST_BLANKED * len(words):
        gain, at = max((_gain(weights, words, at), at) for at, word in enumerate(words) if word)
        if blanked and (gain <= 0 or (gain < _TELLING and _evidence(weights, words) <= allowed)):
            break
        words[at] = ""
        blanked.add(at)
    spans: list[Span] = []
    for at in sorted(blanked):
        is_joined = spans and text[spans[-1][1] : found[at].start()] == " "
        spans.append((spans.pop()[0] if is_joined else found[at].start(), found[at].end()))
    return spans


def _words(text: str) -> list[str]:
    return [word.lower() for word in WORD.findall(text)]


def _features(words: Sequence[str]) -> list[str]:
    return [*filter(None, words), *(f"{left} {right}" for left, right in pairwise(words) if left and right)]


def _evidence(weights: Weights, words: Sequence[str]) -> float:
    return sum(weights.get(feature, 0) for feature in _features(words))


def _gain(weights: Weights, words: Sequence[str], at: int) -> float:
    """The evidence that goes with the word."""
    left, right = words[max(0, at - 1) : at], words[at + 1 : at + 2]
    return _evidence(weights, [*left, words[at], *right]) - _evidence(weights, [*left, "", *right])
