"""Which texts count as the same."""

import unicodedata

import regex

# Unlike the standard library's, this \w holds the marks that many scripts write their vowels with.
WORD = regex.compile(r"\w+")


def dedup_key(text: str) -> str:
    """A key that texts share if they differ only in case, spacing or punctuation."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(WORD.findall(plain) or plain.split())
