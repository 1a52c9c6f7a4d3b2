"""How common a word is in a language. A token's id does not say: each tokenizer numbers its tokens in its own way."""

from collections.abc import Callable
from functools import cache

from pplm.text.language import ENGLISH

FUNCTION_WORDS = 120  # Words of a lower rank are mostly those that any sentence may need.
_LISTED = 50_000


def rank(text: str, language: str = ENGLISH) -> int:
    """The place of a word, or of a part of one, from 0 for the commonest. One that is not listed goes by its length."""
    word = text.strip().casefold().replace("’", "'")
    if not any(map(str.isalpha, word)):
        return 0
    return _ranks(language).get(word, min(10 ** len(word.encode()[:5]), _LISTED))


def is_attested(word: str, language: str) -> bool:
    """Whether people write it, however rarely. Any word passes in a language that has no list."""
    import wordfreq

    return language not in wordfreq.available_languages() or word.casefold() in wordfreq.get_frequency_dict(language)


def tokens_a_word(count_tokens: Callable[[str], float], language: str) -> float:
    """In running text, by Zipf's law. count_tokens: of one of the language's words."""
    some = [(word, 1 / (place + 3)) for word, place in _ranks(language).items() if place % 23 == 0]
    return sum(count_tokens(word) * weight for word, weight in some) / sum(each for _, each in some) if some else 3


@cache
def _ranks(language: str) -> dict[str, int]:
    import wordfreq  # which the API and the client never need

    words = wordfreq.top_n_list(language, _LISTED, "small") if language in wordfreq.available_languages("small") else ()
    return {word: place for place, word in enumerate(words)}
