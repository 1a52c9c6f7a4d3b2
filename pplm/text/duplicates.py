"""Finding the texts that repeat an earlier one, exactly or nearly, in linear time."""

from collections.abc import Callable, Iterable, Sequence
from hashlib import shake_128
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from pplm.text.words import dedup_key

SIMILARITY = 0.75  # Jaccard's, of the sets of five characters in a row
_ESTIMATED_SIMILARITY = 0.7  # which a MinHash gives nine in ten pairs at the threshold
_SHINGLE = 5
# Two texts at the threshold share a band 98 times in 100, and two at 0.3 about once.
_BANDS, _BAND_SIZE = 21, 6
_HASHES = _BANDS * _BAND_SIZE
# Jobs store sketches, so these depend on no library's random numbers.
_FACTORS, _OFFSETS = np.frombuffer(shake_128(b"minhash").digest(16 * _HASHES), "<u8").reshape(2, -1) | np.uint64(1)
_SIEVE_BITS = np.uint64(26)
Sketches = NDArray[np.uint8]  # [texts, hashes]


def exact_repeats(texts: Sequence[str]) -> set[int]:
    """The positions of the texts that repeat an earlier one. Only the spacing may differ."""
    first: dict[str, int] = {}
    return {at for at, text in enumerate(texts) if first.setdefault(" ".join(text.split()), at) != at}


def near_repeats(texts: Sequence[str], raise_if_cancelled: Callable[[], None]) -> set[int]:
    """The positions of the texts that nearly repeat an earlier one. MinHash proposes, and Jaccard's index decides."""
    earlier = _earlier_in_band(sketch(texts, raise_if_cancelled))
    kept_as = list(range(len(texts)))
    for at in np.flatnonzero((earlier >= 0).any(axis=1)).tolist():
        raise_if_cancelled()
        own = _shingles(texts[at])
        for other in sorted({kept_as[each] for each in earlier[at].tolist() if each >= 0}):
            if len(own & (theirs := _shingles(texts[other]))) >= SIMILARITY * len(own | theirs):
                kept_as[at] = other
                break
    return {at for at, kept in enumerate(kept_as) if kept != at}


def sketch(texts: Sequence[str], raise_if_cancelled: Callable[[], None] = lambda: None) -> Sketches:
    """Each text's MinHash, with a byte for each hash (Li and König, 2010). Case and punctuation do not count."""
    sketches = np.empty((len(texts), _HASHES), np.uint8)
    for at, text in enumerate(texts):
        raise_if_cancelled()
        shingles = np.fromiter(map(crc32, _shingles(text)), np.uint64)
        sketches[at] = (shingles[:, None] * _FACTORS + _OFFSETS).min(0) >> np.uint64(32)
    return sketches


def as_sketches(stored: bytes) -> Sketches:
    return np.frombuffer(stored, np.uint8).reshape(-1, _HASHES)


def repeats(new: Sketches, earlier: Iterable[Sketches]) -> list[str | None]:
    """`duplicate` or `near_duplicate` for each new text that repeats one before it, by their sketches alone."""
    sieve = np.zeros(1 << int(_SIEVE_BITS), bool)
    sieve[_band_keys(new) >> (np.uint64(64) - _SIEVE_BITS)] = True
    near = [page[sieve[_band_keys(page) >> (np.uint64(64) - _SIEVE_BITS)].any(1)] for page in earlier]
    every = np.concatenate([*near, new])
    likeness = np.zeros(len(new))
    for others in _earlier_in_band(every)[len(every) - len(new) :].T:
        np.maximum(likeness, (every[others] == new).mean(1) * (others >= 0), out=likeness)
    return [
        "duplicate" if each == 1 else "near_duplicate" if each >= _ESTIMATED_SIMILARITY else None for each in likeness
    ]


def _shingles(text: str) -> set[bytes]:
    plain = dedup_key(text)
    return {plain[at : at + _SHINGLE].encode() for at in range(max(len(plain) - _SHINGLE, 0) + 1)}


def _band_keys(sketches: Sketches) -> NDArray[np.uint64]:
    """A number for each band, and one for them all, so that no exact repeat is missed. [texts, bands + 1]."""
    padded = np.zeros((len(sketches), _BANDS, 8), np.uint8)
    padded[..., :_BAND_SIZE] = sketches.reshape(-1, _BANDS, _BAND_SIZE)
    keys = padded.view("<u8")[..., 0] * _FACTORS[:_BANDS]
    return np.column_stack([keys, keys.sum(1)])


def _earlier_in_band(sketches: Sketches) -> NDArray[np.int32]:
    """For each text and band, the last text before it with the same, or -1. All of them could be most of the texts."""
    keys = _band_keys(sketches)
    earlier = np.full(keys.shape, -1, np.int32)
    for band, key in enumerate(keys.T):
        order = np.argsort(key, kind="stable")
        same = key[order[1:]] == key[order[:-1]]
        earlier[order[1:][same], band] = order[:-1][same]
    return earlier
