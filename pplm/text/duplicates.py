"""Finding the texts that repeat an earlier one, exactly or nearly, in linear time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from pplm.text.words import dedup_key

SIMILARITY = 0.75  # Jaccard's, of the sets of five characters in a row
_SHINGLE = 5
# Two texts at the threshold share a band 98 times in 100, and two at 0.3 about once.
_BANDS, _BAND_SIZE = 21, 6


def exact_repeats(texts: Sequence[str]) -> set[int]:
    """The positions of the texts that repeat an earlier one. Only the spacing may differ."""
    first: dict[str, int] = {}
    return {at for at, text in enumerate(texts) if first.setdefault(" ".join(text.split()), at) != at}


def near_repeats(texts: Sequence[str], raise_if_cancelled: Callable[[], None]) -> set[int]:
    """The positions of the texts that nearly repeat an earlier one. MinHash proposes, and Jaccard's index decides."""
    earlier = _earlier_in_band(texts, raise_if_cancelled)
    kept_as = list(range(len(texts)))
    for at in np.flatnonzero((earlier >= 0).any(axis=1)).tolist():
        raise_if_cancelled()
        own = _shingles(texts[at])
        for other in sorted({kept_as[each] for each in earlier[at].tolist() if each >= 0}):
            if _are_near(own, _shingles(texts[other])):
                kept_as[at] = other
                break
    return {at for at, kept in enumerate(kept_as) if kept != at}


class SeenTexts:
    """The same search, for texts that come a few at a time."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._plain: set[str] = set()
        self._last_in_band: dict[int, str] = {}
        self.add(texts)

    def add(self, texts: Iterable[str]) -> None:
        plain = list(map(dedup_key, texts))
        self._plain.update(plain)
        for text, keys in zip(plain, _band_keys(plain), strict=True):
            self._last_in_band.update(dict.fromkeys(keys.tolist(), text))

    def repeat(self, text: str) -> str | None:
        """`duplicate` or `near_duplicate` if it repeats a text that was added, whatever the case and punctuation."""
        if dedup_key(text) in self._plain:
            return "duplicate"
        own, keys = _shingles(text), next(_band_keys([text])).tolist()
        others = {self._last_in_band[key] for key in keys if key in self._last_in_band}
        return "near_duplicate" if any(_are_near(own, _shingles(other)) for other in others) else None


def _are_near(own: set[bytes], theirs: set[bytes]) -> bool:
    return len(own & theirs) >= SIMILARITY * len(own | theirs)


def _band_keys(texts: Iterable[str]) -> Iterator[NDArray[np.uint64]]:
    """A number for each band of each text's MinHash."""
    from datasketch import MinHash  # which loads SciPy

    mixer = np.random.default_rng(0).integers(2**64, size=_BAND_SIZE, dtype=np.uint64) | np.uint64(1)
    for sketch in MinHash.generator(map(_shingles, texts), num_perm=_BANDS * _BAND_SIZE, hashfunc=crc32):
        yield sketch.hashvalues.astype(np.uint64).reshape(_BANDS, _BAND_SIZE) @ mixer


def _shingles(text: str) -> set[bytes]:
    plain = dedup_key(text)
    return {plain[at : at + _SHINGLE].encode() for at in range(max(len(plain) - _SHINGLE, 0) + 1)}


def _earlier_in_band(texts: Sequence[str], raise_if_cancelled: Callable[[], None]) -> NDArray[np.int32]:
    """[texts, bands]: the last text before it with the same band, or -1. All of them could be most of the texts."""
    keys = np.zeros((len(texts), _BANDS), np.uint64)
    for at, own in enumerate(_band_keys(texts)):
        raise_if_cancelled()
        keys[at] = own
    earlier = np.full(keys.shape, -1, np.int32)
    for band, key in enumerate(keys.T):
        order = np.argsort(key, kind="stable")
        same = key[order[1:]] == key[order[:-1]]
        earlier[order[1:][same], band] = order[:-1][same]
    return earlier
