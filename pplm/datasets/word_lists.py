"""Word-list files, as the published script's are: a word or phrase on each line."""

from pathlib import Path

from charset_normalizer import from_bytes

from pplm.errors import invalid, quoted
from pplm.spec import limits

_MOST_BYTES = 4 * limits.WORDS * limits.WORD_CHARACTERS
_WIDE_GAP = " " * 8


def read_words(path: Path) -> tuple[list[str], list[str]]:
    """The words, and a warning for each line of which some was left out."""
    if path.stat().st_size > _MOST_BYTES:
        raise invalid(str(path), f"is too large for a bag of at most {limits.WORDS:,} words. Shorten it.")
    text = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"], threshold=1).best()
    if text is None or "\0" in str(text):
        raise invalid(str(path), "is not text. Save it as UTF-8, with a word or phrase on each line.")
    words, warnings = [], []
    for number, line in enumerate(str(text).splitlines(), 1):
        # Two of the published lists have a terminal's scroll position far to the right of a word.
        word, _, aside = line.strip().partition(_WIDE_GAP)
        if aside:
            warnings.append(f"{path}, line {number}: took {quoted(word)}, and left out {quoted(aside.strip())}.")
        if len(word) > limits.WORD_CHARACTERS or "\t" in word or word.count(",") + word.count(";") > 1:
            raise invalid(
                f"{path}, line {number}",
                f"is not one word or phrase of at most {limits.WORD_CHARACTERS} characters. Put each on its own line.",
            )
        if word:
            words.append(word)
    if not 0 < len(words) <= limits.WORDS:
        raise invalid(str(path), f"has {len(words):,} words. Give 1 to {limits.WORDS:,}, one on each line.")
    return words, warnings
