"""Word-list files, as the published script's are: a word or phrase on each line."""

from pathlib import Path

from charset_normalizer import from_bytes

from pplm.errors import invalid
from pplm.spec import limits

_MOST_BYTES = 4 * limits.WORDS * limits.WORD_CHARACTERS


def read_words(path: Path) -> list[str]:
    if path.stat().st_size > _MOST_BYTES:
        raise invalid(str(path), f"is too large for a bag of at most {limits.WORDS:,} words. Shorten it.")
    text = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"], threshold=1).best()
    if text is None or "\0" in str(text):
        raise invalid(str(path), "is not text. Save it as UTF-8, with a word or phrase on each line.")
    words = []
    for number, line in enumerate(str(text).splitlines(), 1):
        if len(word := line.strip()) > limits.WORD_CHARACTERS or "\t" in word or word.count(",") + word.count(";") > 1:
            raise invalid(
                f"{path}, line {number}",
                f"is not one word or phrase of at most {limits.WORD_CHARACTERS} characters. Put each on its own line.",
            )
        if word:
            words.append(word)
    if not 0 < len(words) <= limits.WORDS:
        raise invalid(str(path), f"has {len(words):,} words. Give 1 to {limits.WORDS:,}, one on each line.")
    return words
