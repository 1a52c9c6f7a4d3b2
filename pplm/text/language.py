"""Which language texts are in."""

from collections import Counter
from collections.abc import Sequence

import py3langid

_TEXTS, _CHARACTERS = 600, 300  # that are read
_TEXTS_A_PASSAGE = 3  # since one short text says too little


def language_shares(texts: Sequence[str]) -> dict[str, float]:
    """The share of the texts in each language, by ISO 639-1 code and commonest first. Empty if none has a letter."""
    read = [text[:_CHARACTERS] for text in texts[:: max(1, len(texts) // _TEXTS)] if any(map(str.isalpha, text))]
    passages = [" ".join(read[at : at + _TEXTS_A_PASSAGE]) for at in range(0, len(read), _TEXTS_A_PASSAGE)]
    found = Counter(next(code for code, _ in py3langid.rank(each) if len(code) == 2) for each in passages)
    return {code: count / len(passages) for code, count in found.most_common()}
