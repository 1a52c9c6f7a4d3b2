"""Each text rests its own random share of all words, which steering then does not help.

The likeliest of an attribute's words would otherwise win in most texts, and a classifier would learn just that word.
"""

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary
from zlib import crc32

import torch
from torch import Tensor

from pplm.models.base import Backbone
from pplm.steering.base import Group
from pplm.steering.sequence import uniforms
from pplm.steering.state import PerSequence

_PRIME = 2**31 - 1
_SHORTEST = 3  # letters. Shorter words, pieces of words and punctuation never rest.
_keys: WeakKeyDictionary[Backbone[Any], Tensor] = WeakKeyDictionary()


class RestingWords(PerSequence):
    """A hash of the word and the text decides, so that no row needs a table of the vocabulary."""

    per_sequence = ("_factors", "_bounds")

    def __init__(self, group: Group, shares: Iterable[float]) -> None:
        self._keys = _word_keys(group.backbone)
        drawn = (uniforms(f"{each.stream}/resting", 1).item() for each in group.sequences)
        self._factors = self._keys.new_tensor([1 + int(each * (_PRIME - 1)) for each in drawn])[:, None]
        self._bounds = self._keys.new_tensor([int((1 - share) * _PRIME) for share in shares])[:, None]

    def among(self, tokens: Tensor) -> Tensor:
        """Whether each of each row's tokens rests. [rows, n]."""
        return self._keys[tokens] * self._factors % _PRIME > self._bounds


def _word_keys(backbone: Backbone[Any]) -> Tensor:
    """A number for each token, which is the same for a word in any letter case, and 0 for one that never rests."""
    if backbone not in _keys:
        keys = [0] * backbone.vocabulary_size
        for token, spelling in zip(range(len(keys)), backbone.vocabulary.spellings, strict=False):
            if len(word := spelling.strip()) >= _SHORTEST and word.isalpha() and (word != spelling or word.istitle()):
                keys[token] = crc32(word.casefold().encode()) % _PRIME
        _keys[backbone] = torch.tensor(keys, device=backbone.device)
    return _keys[backbone]
