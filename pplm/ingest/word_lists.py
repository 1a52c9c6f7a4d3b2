"""Word-list files, as the published script's are: a word or phrase on each line."""

from pplm.errors import invalid, quoted
from pplm.ingest.table import decode
from pplm.spec import limits

_MOST_BYTES = 4 * limits.WORDS * limits.WORD_CHARACTERS
_WIDE_GAP = " " * 8


def read_words(filename: str, content: bytes) -> tuple[list[str], list[str]]:
    """The words, and a warning for each line of which some was left out."""
    if len(content) > _MOST_BYTES:
        raise invalid(filename, f"is too large for a bag of at most {limits.WORDS:,} words. Shorten it.")
    words, warnings = [], []
    for number, line in enumerate(decode(content, filename).splitlines(), 1):
        # Two of the published lists have a terminal's scroll position far to the right of a word.
        word, _, aside = line.strip().partition(_WIDE_GAP)
        if aside:
            warnings.append(f"{filename}, line {number}: took {quoted(word)}, and left out {quoted(aside.strip())}.")
        if len(word) > limits.WORD_CHARACTERS or "\t" in word or word.count(",") + word.count(";") > 1:
            raise invalid(
                f"{filename}, line {number}",
                f"is not one word or phrase of at most {limits.WORD_CHARACTERS} characters. Put each on its own line.",
            )
        if word:
            words.append(word)
    if not 0 < len(words) <= limits.WORDS:
        raise invalid(filename, f"has {len(words):,} words. Give 1 to {limits.WORDS:,}, one on each line.")
    return words, warnings
