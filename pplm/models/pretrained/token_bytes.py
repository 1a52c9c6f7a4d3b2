"""The bytes that each token adds to a text. A token may hold only part of a character."""

import re
from collections.abc import Callable, Collection, Sequence

_FALLBACK = re.compile("<0x([0-9A-F]{2})>")
# Byte-level BPE names a printable byte by itself, and the others by the characters from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + at): byte for at, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}


def token_bytes(
    spellings: Sequence[str], name_of: Callable[[int], str | None], special: Collection[int]
) -> list[bytes]:
    """Special tokens get none. spellings: each token's text within a sentence, with U+FFFD for part of a character."""
    return [
        b"" if token in special else _from_name(name_of(token) or "") if "\ufffd" in text else text.encode()
        for token, text in enumerate(spellings)
    ]


def _from_name(name: str) -> bytes:
    if byte := _FALLBACK.fullmatch(name):
        return bytes.fromhex(byte[1])
    return bytes(map(_BYTES.__getitem__, name)) if _BYTES.keys() >= set(name) else name.encode()
