"""Finding the texts that repeat an earlier one, exactly or nearly, in linear time."""

from collections.abc import Callable, Sequence
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from pplm.kinds.classifier import identity

SIMILARITY = 0.75  # Jaccard's, of the sets of five characters in a row
_SHINGLE = 5
# Two texts at the threshold share a band 98 times in 100, and two at 0.3 about once.
_BANDS, _BAND_SIZE = 21, 6


def exact_repeats(texts: Sequence[str]) -> set[int]:
    """The positions of the texts that repeat an earlier one. Only the spacing may differ."""
    first: dict[str, int] = {}
    return {at for at, text in enumerate(texts) if first.setdefault(" ".join(text.split()), at) != at}


def near_repeats(texts: Sequence[str], check: Callable[[], None]) -> set[int]:
    """The positions of the texts that nearly repeat an earlier one. MinHash proposes, and Jaccard's index decides."""
    earlier = _earlier_in_band(texts, check)
    kept_as = list(range(len(texts)))
    for at in np.flatnonzero((earlier >= 0).any(axis=1)).tolist():
        check()
        own = _shingles(texts[at])
        for other in sorted({kept_as[each] for each in earlier[at].tolist() if each >= 0}):
            theirs = _shingles(texts[other])
            if len(own & theirs) >= SIMILARITY * len(own | theirs):
                kept_as[at] = other
                break
    return {at for at, kept in enumerate(kept_as) if kept != at}


def _shingles(text: str) -> set[bytes]:
    plain = identity(text)
    return {plain[at : at + _SHINGLE].encode() for at in range(max(len(plain) - _SHINGLE, 0) + 1)}


def _earlier_in_band(texts: Sequence[str], check: Callable[[], None]) -> NDArray[np.int32]:
    """[texts, bands]: the last text before it with the same band, or -1. All of them could be most of the texts."""
    from datasketch import MinHash  # which loads SciPy

    keys = np.zeros((len(texts), _BANDS), np.uint64)
    mixer = np.random.default_rng(0).integers(2**64, size=_BAND_SIZE, dtype=np.uint64) | np.uint64(1)
    for at, sketch in enumerate(MinHash.generator(map(_shingles, texts), num_perm=_BANDS * _BAND_SIZE, hashfunc=crc32)):
        check()
        keys[at] = sketch.hashvalues.astype(np.uint64).reshape(_BANDS, _BAND_SIZE) @ mixer
    earlier = np.full(keys.shape, -1, np.int32)
    for band, key in enumerate(keys.T):
        order = np.argsort(key, kind="stable")
        same = key[order[1:]] == key[order[:-1]]
        earlier[order[1:][same], band] = order[:-1][same]
    return earlier
