"""What the rows of `other` are asked to show. A model that is asked for "anything else" only repeats those words.

The list of subjects is model-written.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import cycle, islice
from random import Random

from pplm.text.words import WORD_PART

UNRELATED = (
    *("a pet", "last night's football match", "a school assignment", "a broken bicycle", "a birthday present"),
    *("the planets", "a job interview", "house plants", "a board game", "learning the guitar", "a noisy neighbour"),
    *("ancient history", "a sore knee", "a maths problem", "painting a room", "a novel", "fishing", "a wedding"),
    *("the meaning of a word", "a local election", "knitting", "a strange dream", "a museum", "a parking ticket"),
)
_STEM = 4  # letters, which two forms of a word are taken to share
_MOST_SHARING = 0.5  # of the meanings. A word that more of them have tells for none.


def subjects_of_other(meanings: Sequence[str], about: str, listed: Iterable[str], seed: int) -> list[str]:
    """Neighbouring and unrelated subjects by turns. listed: by the model. None shares a telling word with a label."""
    counts = Counter(stem for each in meanings for stem in _stems(each))
    telling = {stem for stem, count in counts.items() if count <= max(1, _MOST_SHARING * len(meanings))} - _stems(about)

    def apart(subjects: Iterable[str]) -> list[str]:
        own = {frozenset(_stems(each)): each for each in subjects if not _stems(each) & telling}
        return [each for stems, each in own.items() if stems - counts.keys()]

    far = Random(seed).sample(unrelated := apart(UNRELATED) or UNRELATED, len(unrelated))
    near = apart(listed) or far
    return [each for pair in islice(zip(cycle(near), cycle(far)), max(len(near), len(far))) for each in pair]


def _stems(text: str) -> set[str]:
    return {word[:_STEM] for word in WORD_PART.findall(text.casefold()) if len(word) >= _STEM}
